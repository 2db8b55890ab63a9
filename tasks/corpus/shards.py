"""Cut a corpus into shards that suit a job's pace. The cut follows from names and sizes alone."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import Literal, NamedTuple

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Spec
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.formats import format_of

MAX_SHARDS = 1_000_000

_SMALLEST = 1000  # Bytes. Less is a size whose unit was forgotten.
_SHARDS_WANTED = 32
# A shard's work, in seconds: worth a task, and cheap to lose.
_SHORTEST, _LONGEST = 0.02, 4
# A file that cannot be entered in the middle stays whole up to here, which spares copying it.
_LONGEST_WHOLE = 30
# A job of unknown pace may be slow, so that even a small corpus is worth sharing, or fast, so that
# a large one needs large shards.
_SMALLEST_AT_ANY_PACE, _ASSUMED_PACE = 32 << 10, 32e6
_SECONDS_TO_OPEN = 0.0002
_PACKING_RATIO = 4


class Shard(NamedTuple):
    #: whole   the files from `file` up to `file + files`
    #: range   the lines of one JSONL file that start in a range of its bytes
    #: stream  the records that one file's single reader meets while it is in a range of its bytes
    how: Literal["whole", "range", "stream"]
    file: int
    files: int
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def has_ranges(file: File, spec: Spec) -> bool:
    named, compression = format_of(file.path)
    is_plain = (spec.input_format or named, compression, spec.encoding) == ("jsonl", None, "utf-8")
    return is_plain and not file.is_side_input


def cut(
    files: Sequence[File], sizes: Sequence[int], spec: Spec, pace: float | None, least: float = 0
) -> list[Shard]:
    """Cut a corpus into shards.

    `sizes` are the bytes to read of each file, `pace` is the job's bytes a second, and `least` the
    bytes that a shard should have.
    """
    least = max(least, pace * _SHORTEST if pace else _SMALLEST_AT_ANY_PACE)
    pace = pace or _ASSUMED_PACE
    weights = [
        size * packing_of(file, spec) + pace * _SECONDS_TO_OPEN
        for file, size in zip(files, sizes, strict=False)
    ]
    share = sum(weights) / _SHARDS_WANTED
    fewest = 2 * sum(weights) / MAX_SHARDS
    target = spec.shard_size or max(min(share, pace * _LONGEST), fewest, least)
    largest_whole = spec.shard_size or max(min(share, pace * _LONGEST_WHOLE), target)
    if spec.shard_size and target < (smallest := max(_SMALLEST, ceil(fewest))):
        raise UsageError(
            f"For this input, a shard must have at least {smallest:,} bytes. "
            "Give a --shard-size such as 64MB."
        )

    shards: list[Shard] = []
    room = 0.0
    for index, (file, size, weight) in enumerate(zip(files, sizes, weights, strict=False)):
        is_ranged, content = has_ranges(file, spec), size * packing_of(file, spec)
        is_one_record = (
            file.is_side_input or (spec.input_format or format_of(file.path)[0]) == "audio"
        )
        if content > (target if is_ranged else largest_whole) and not is_one_record:
            shards += _slices("range" if is_ranged else "stream", index, size, content / target)
            room = 0
        elif weight <= room:
            shards[-1] = shards[-1]._replace(files=shards[-1].files + 1, end=shards[-1].end + size)
            room -= weight
        else:
            shards.append(Shard("whole", index, 1, 0, size))
            room = target - weight
    return shards


def streams(shards: Sequence[Shard]) -> dict[int, range]:
    """Return the numbers of each streamed file's shards."""
    found: dict[int, range] = {}
    for number, shard in enumerate(shards):
        if shard.how == "stream":
            first = found[shard.file].start if shard.file in found else number
            found[shard.file] = range(first, number + 1)
    return found


def _slices(how: Literal["range", "stream"], file: int, size: int, parts: float) -> Iterator[Shard]:
    count = ceil(parts)
    for start, end in pairwise(size * part // count for part in range(count + 1)):
        yield Shard(how, file, 1, start, end)


def packing_of(file: File, spec: Spec) -> int:
    named, compression = format_of(file.path)
    return _PACKING_RATIO if compression or (spec.input_format or named) == "parquet" else 1
