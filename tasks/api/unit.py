"""One unit's view of its job: what it reads, what it writes and how it commits."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, BinaryIO, Generic, TypeVar

from shardmill.broker.folder_names import WORK, work_file
from shardmill.broker.messages import Records, Stage
from shardmill.broker.specs import Spec
from shardmill.broker.wording import printable
from shardmill.tasks.api.checkpoints import listening
from shardmill.tasks.api.context import JobContext
from shardmill.tasks.api.observer import Observer
from shardmill.tasks.corpus.records import (
    Failure,
    Frame,
    MendedFields,
    Origin,
    Record,
    Shortcut,
    Texts,
    id_from,
    is_too_deep,
)
from shardmill.tasks.output import spool
from shardmill.tasks.output.manifest import Facts, Receipt

SpecT = TypeVar("SpecT", bound=Spec)
Item = TypeVar("Item", bound=Record | Texts)


class Unit(Generic[SpecT]):
    def __init__(
        self, job: JobContext, spec: SpecT, stage: str, number: int, observer: Observer
    ) -> None:
        self.job, self.plan, self.folder, self.spec = job, job.plan, job.folder, spec
        self.stage, self.number, self.observer = stage, number, observer
        #: For the job's summary.
        self.warnings: list[str] = []
        self._open_files = ExitStack()
        self._files: list[str] = []
        self._done = self._shown = self._read = self._failed = self._lines = 0
        self._first_failure: str | None = None
        self._mended, self._first_mended = 0, ""
        #: For a unit that reads ahead of its work: how far it had read when its batch began.
        self._batch_start: int | None = None

    def run(self, step: Callable[["Unit[SpecT]"], Facts]) -> Receipt:
        """Do the step, move its files to their names, and then write the receipt."""
        started = time.monotonic()
        with self._open_files, listening(self.progress_in_batch):
            facts = step(self)
            if self.stage == self.plan.stages[-1].name and self.plan.replaces:
                self.folder.remove(name for name in self.plan.replaces if name not in self._files)
        read, failed = self._read, self._failed
        receipt = Receipt(
            done=self._done,
            seconds=time.monotonic() - started,
            records=Records(read=read, succeeded=read - failed, failed=failed),
            first_failure=self._first_failure,
            lines=self._lines,
            files=self._files,
            facts=facts,
            warnings=self.warnings,
            mended=self._mended,
            first_mended=self._first_mended,
        )
        self.folder.store(work_file(self.stage, self.number, "done"), receipt)
        return receipt

    def progress(self, done: int) -> None:
        self._done = done
        self.observer.progress(done if self._batch_start is None else self._shown)

    def progress_in_batch(self, share: float) -> None:
        """This share is done of what was read since the last batch. Reading no longer counts."""
        start = self._batch_start or 0
        self._shown = max(self._shown, start + int(share * (self._done - start)))
        self._batch_start = self._done if share == 1 else start
        self.observer.progress(self._shown)

    def create(self, name: str) -> BinaryIO:
        """A file that gets this name if the unit succeeds."""
        if not name.startswith(f"{WORK}/"):
            self._files.append(name)
        return self._open_files.enter_context(self.folder.create(name))

    def create_work(self, kind: str) -> BinaryIO:
        """A file for later stages, which open it with `open_work`."""
        return self.create(work_file(self.stage, self.number, kind))

    def open_work(self, stage: str, number: int, kind: str) -> BinaryIO:
        return self.folder.open(work_file(stage, number, kind))

    def stage_named(self, name: str) -> Stage:
        return next(stage for stage in self.plan.stages if stage.name == name)

    def facts_of(self, stage: str) -> list[Facts]:
        """What each unit of an earlier stage returned."""
        return [receipt.facts for receipt in self.job.receipts_of(self.stage_named(stage))]

    def records(self) -> Iterator[Record]:
        """The good records of this unit's shard. The others are failed."""
        return self._without_failures(self.items())

    def texts(self, shortcut: Shortcut) -> Iterator[Record | Texts]:
        """The same in any order, with those together that the shortcut takes."""
        texts = partial(self.job.corpus.texts, shortcut=shortcut)
        return self._without_failures(self._read_with(texts))

    def items(self) -> Iterator[Record | Failure]:
        """All that this unit's shard holds. The caller must `fail` what does not succeed."""

        def items_of(file: int, frames: Iterator[Frame]) -> Iterator[Record | Failure]:
            return self.job.corpus.items(file, frames, Origin(str(file), self._lines_before))

        return self._read_with(items_of)

    def _without_failures(self, items: Iterator[Item | Failure]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Failure):
                self.fail(item)
            else:
                yield item

    def _read_with(
        self, reader: Callable[[int, Iterator[Frame]], Iterator[Item | Failure]]
    ) -> Iterator[Item | Failure]:
        shard, index = self.plan.shards[self.number], self.job.index
        for file in range(shard.file, shard.file + shard.files):
            if file not in index.bad_files:
                for item in reader(file, self._frames(file)):
                    self._read += item.records if isinstance(item, Texts) else 1
                    if isinstance(item, Record) and isinstance(item.fields, MendedFields):
                        self._mended += 1
                        self._first_mended = self._first_mended or self._place_of(item)
                    yield item
            elif shard.start == 0:
                self._read += 1
                problem = index.bad_files[file]
                self.warnings.append(f"Skipped {self.plan.inputs[file].path}, which {problem}.")
                yield Failure(file, None, f"The file {problem}.", {})
        self.progress(shard.size)

    def fail(self, failure: Failure) -> None:
        self._failed += 1
        reason, own_id = printable(failure.reason), self.job.corpus.own_id(failure)
        self._first_failure = self._first_failure or f"{self._place_of(failure)}: {reason}"
        row = [failure.file, failure.line, reason, None if is_too_deep(own_id) else own_id]
        self._failures.write(json.dumps(row).encode() + b"\n")

    def id_of(self, record: Record) -> Any:
        """Its own id, or else FILE:LINE, which needs a kind that `needs_lines`."""
        own, path = self.job.corpus.own_id(record), self.plan.inputs[record.file].path
        return id_from(own, path, self._lines_before + record.line)

    def _place_of(self, item: Record | Failure) -> str:
        """FILE:LINE, or the file alone where the lines before this shard are not known."""
        is_line_known = self.plan.shards[self.number].start == 0 or self._lines_before
        line = self._lines_before + item.line if item.line and is_line_known else None
        return str(id_from(None, self.plan.inputs[item.file].path, line))

    def _frames(self, file: int) -> Iterator[Frame]:
        shard, corpus = self.plan.shards[self.number], self.job.corpus
        if shard.how == "stream":
            with self.open_work(self.stage, self.number, "spool") as spooled:
                for frames, share in spool.read(spooled):
                    yield from frames
                    self.progress(int(shard.size * share))
            return
        before = self._done - shard.start
        span = range(shard.start, shard.end) if shard.how == "range" else None
        with corpus.open(file) as source:
            position = 0
            for frame in corpus.chosen(file, corpus.frames(source, span), self._lines_before):
                yield frame
                if position != source.position:
                    position = source.position
                    self.progress(min(before + position, shard.size))
        self._lines = source.lines if span else 0

    @cached_property
    def _lines_before(self) -> int:
        return self.job.index.lines_before.get(self.number, 0)

    @cached_property
    def _failures(self) -> BinaryIO:
        return self.create_work("failures")
