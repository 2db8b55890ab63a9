"""Run a record job on windows spread evenly over its corpus, and scale up what they took."""

import os
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain, islice
from tempfile import TemporaryFile
from typing import BinaryIO

from shardmill.broker.rpc.requests import EstimateRequest, Measurement
from shardmill.broker.specs import RecordSpec
from shardmill.tasks.api.job_type import Notify
from shardmill.tasks.api.registry import record_job_type_of
from shardmill.tasks.api.runner import outcomes, write_rows
from shardmill.tasks.corpus.reading import Corpus
from shardmill.tasks.corpus.records import BadFile, Failure, Record, id_from
from shardmill.tasks.corpus.shards import has_ranges, packing_of
from shardmill.tasks.lifecycle.plan import corpus_of, propose_plan
from shardmill.tasks.output.manifest import Plan

_SECONDS = 2  # Of work in all, at the job's nominal pace.
_FASTEST_PACE = 16e6  # It sizes the windows where the pace is not known.
_MOST_WINDOWS = 32
_SMALLEST_WINDOW = 32 << 10
_FEWEST_WINDOWS = 8


def measure(rpc: EstimateRequest, notify: Notify) -> Measurement:
    """Take one share of the windows. Other slots take the others meanwhile, as in the real job."""
    plan, preparation, _ = propose_plan(
        rpc.request, notify if rpc.share == 0 else lambda text: None
    ).tried()
    spec, job_type = plan.parsed_spec, record_job_type_of(plan.parsed_spec)
    assert isinstance(spec, RecordSpec)
    function = job_type.function(spec, plan, lambda: preparation)
    smallest = int(job_type.least_shard / 4 / _FEWEST_WINDOWS) or _SMALLEST_WINDOW
    pace = job_type.pace_of(spec)
    budget = max((pace or _FASTEST_PACE) * _SECONDS, _FEWEST_WINDOWS * smallest)
    windows = _windows(corpus_of(plan), _bytes_to_read(plan), budget, smallest)
    share = list(islice(windows, rpc.share, None, rpc.shares))
    total = Measurement(shards=len(plan.shards))
    # A job whose batches are larger than a window takes the windows as one.
    for group in [share] if job_type.least_shard and share else [[window] for window in share]:
        items: Iterator[Record | Failure] = chain.from_iterable(window.items() for window in group)
        if job_type.most_estimated:
            items = _spread(list(items), job_type.most_estimated)
        batches = (
            [islice(items, job_type.most_estimated)]
            if pace
            else _for_seconds(items, _SECONDS / len(share))
        )
        results = chain.from_iterable(
            outcomes(batch, function, job_type.batch_of(spec)) for batch in batches
        )
        started = time.perf_counter()
        with _Scratch() as scratch:
            with job_type.part_type(spec)(scratch.create, spec, plan.settings) as part:
                failed = sum(1 for _ in write_rows(results, part, group[0].id_of))
            output = scratch.sync()
        seconds, sampled = time.perf_counter() - started, part.records + failed
        records = sampled + sum(1 for _ in items)  # Those that there was no time to run.
        records_in_all = records * sum(w.stands_for for w in group) / max(_read_by(group), 1)
        scale = records_in_all / max(sampled, 1)
        total = Measurement(
            shards=total.shards,
            sampled=total.sampled + sampled,
            records=total.records + records_in_all,
            failed=total.failed + scale * failed,
            output_bytes=total.output_bytes + scale * output,
            totals={
                name: total.totals.get(name, 0) + scale * part.totals[name]
                for name in (*total.totals, *part.totals)
            },
            work_seconds=total.work_seconds + scale * seconds,
            took_seconds=total.took_seconds + seconds,
        )
    return total


def _for_seconds(
    items: Iterator[Record | Failure], seconds: float
) -> Iterator[Iterator[Record | Failure]]:
    """Yield batches of 1, 2, 4 and more items until the time is up, for a job of unknown pace."""
    deadline, size = time.perf_counter() + seconds, 1
    while (size == 1 or time.perf_counter() < deadline) and (batch := list(islice(items, size))):
        yield iter(batch)
        size *= 2


def _spread(items: list[Record | Failure], count: int) -> Iterator[Record | Failure]:
    """Return the items in an order whose first `count` are spread evenly over all."""
    step = max(len(items) // count, 1)
    return chain.from_iterable(items[start::step] for start in range(step))


def _read_by(windows: Sequence["_Window"]) -> int:
    return sum(window.read for window in windows)


class _Scratch(ExitStack):
    """Nameless files in a part's place, so that writing is timed too."""

    def __init__(self) -> None:
        super().__init__()
        self._files: list[BinaryIO] = []

    def create(self, suffix: str) -> BinaryIO:
        self._files.append(self.enter_context(TemporaryFile()))  # noqa: SIM115
        return self._files[-1]

    def sync(self) -> int:
        """Sync the scratch files, as a commit does. Return their total size."""
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        return sum(file.tell() for file in self._files)


class _Window:
    """A stretch of the corpus, from a place in one file and on through the next."""

    def __init__(
        self,
        corpus: Corpus,
        sizes: Sequence[int],
        file: int,
        start: int,
        length: int,
        stands_for: float,
    ) -> None:
        self._corpus, self._sizes = corpus, sizes
        self._file, self._start, self._length = file, start, length
        #: Both in bytes of text, as far as a file's size tells them.
        self.stands_for, self.read = stands_for, 0

    def items(self) -> Iterator[Record | Failure]:
        start = self._start
        for file in range(self._file, len(self._sizes)):
            if self.read >= self._length:
                return
            try:
                yield from self._items_of(file, start)
            except BadFile:
                if not self._corpus.spec.skip_bad_files:
                    raise
            start = 0

    def id_of(self, record: Record) -> object:
        path = self._corpus.files[record.file].path
        return id_from(self._corpus.own_id(record), path, record.line)

    def _items_of(self, file: int, start: int) -> Iterator[Record | Failure]:
        corpus = self._corpus
        packing = packing_of(corpus.files[file], corpus.spec)
        end = min(start + -(-(self._length - self.read) // packing), self._sizes[file])
        span = range(start, end) if has_ranges(corpus.files[file], corpus.spec) else None
        position = 0
        with corpus.open(file) as source:
            for item in corpus.items(file, corpus.chosen(file, corpus.frames(source, span))):
                # The position runs a buffer ahead. When it moves, all before it has been read.
                if not span and end <= position < source.position:
                    break
                position = source.position
                yield item
            else:
                position = source.position
        self.read += packing * (len(span) if span else position)


def _windows(
    corpus: Corpus, sizes: Sequence[int], budget: float, smallest: int
) -> Iterator[_Window]:
    files, spec = corpus.files, corpus.spec
    ends = list(accumulate(size * packing_of(files[n], spec) for n, size in enumerate(sizes)))
    if ends[-1] <= max(budget / 16, _FEWEST_WINDOWS * smallest):
        yield _Window(corpus, sizes, 0, 0, ends[-1], ends[-1])
        return
    budget = min(budget, ends[-1] / 2)
    count = int(min(max(budget // smallest, 1), _MOST_WINDOWS))
    length = int(max(budget / count, smallest))
    starts: Counter[tuple[int, int]] = Counter()
    for stratum in range(count):
        place = max(ends[-1] * (2 * stratum + 1) // (2 * count) - length // 2, 0)
        file = bisect_right(ends, place)
        # Windows in a file that can only be read from its start become one longer window there.
        starts[
            file, place - (ends[file] - sizes[file]) if has_ranges(files[file], spec) else 0
        ] += 1
    for (file, start), joined in starts.items():
        yield _Window(corpus, sizes, file, start, joined * length, joined * ends[-1] / count)


def _bytes_to_read(plan: Plan) -> list[int]:
    """Return each file's size, up to where --limit ends the corpus."""
    last = plan.shards[-1]
    sizes = [file.size for file in plan.inputs[: last.file + last.files - 1]]
    return [*sizes, sum(shard.size for shard in plan.shards) - sum(sizes)]
