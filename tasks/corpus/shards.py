"""Cut a corpus into shards. The cut follows from the files' sizes alone."""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill.tasks.corpus.files import File

_SHARDS_WANTED = 32
_SMALLEST, _LARGEST = 1 << 20, 256 << 20


class Segment(NamedTuple):
    """The records of one file that start in a range of its bytes."""

    file: int
    start: int
    end: int


Shard = list[Segment]


def size_of(shard: Shard) -> int:
    return sum(segment.end - segment.start for segment in shard)


def cut(files: Sequence[File], shard_size: int | None) -> list[Shard]:
    """Equal slices of all the files laid end to end: large files are split, small ones joined."""
    total = sum(file.size for file in files)
    shard_size = shard_size or min(max(-(-total // _SHARDS_WANTED), _SMALLEST), _LARGEST)
    shards: list[Shard] = []
    room = 0
    for index, file in enumerate(files):
        start = 0
        while start < file.size:
            if room == 0:
                shards.append([])
                room = shard_size
            end = min(start + room, file.size)
            shards[-1].append(Segment(index, start, end))
            room -= end - start
            start = end
    return shards
