"""Audio: a file is one record. It may last for hours, so its frame only names it."""

from collections.abc import Iterator

from shardmill.tasks.corpus.records import Frame
from shardmill.tasks.corpus.source import Source


def frames(source: Source) -> Iterator[Frame]:
    source.position = source.size
    yield 1, {"id": source.path, "audio": source.file}
