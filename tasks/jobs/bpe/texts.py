"""Take a shard's texts as UTF-8. A kernel lifts most of them out of their JSON lines unparsed."""

from collections.abc import Iterable, Iterator

from shardmill.tasks.api import Failure, Frame, ShardReader
from shardmill.tasks.jobs.bpe.kernels.unquote import texts_in

_BYTES_AT_ONCE = 1 << 17


def texts_of(shard: ShardReader, file: int, frames: Iterable[Frame], field: str) -> Iterator[bytes]:
    """Yield the texts in any order. One may stand for several, with a BREAK between them."""
    numbers: list[int] = []
    lines: list[bytes] = []

    def parsed(others: Iterable[Frame]) -> Iterator[bytes]:
        for item in shard.parse(file, others):
            if isinstance(item, Failure):
                shard.fail(item)
            else:
                yield item.text.encode()

    def lifted() -> Iterator[bytes]:
        if lines:
            utf8, others = texts_in(lines, field.encode())
            shard.count_succeeded(len(lines) - len(others))
            yield utf8
            yield from parsed((numbers[place], lines[place]) for place in others)
            del numbers[:], lines[:]

    size = 0
    for number, content in frames:
        if isinstance(content, bytes):
            numbers.append(number)
            lines.append(content)
            size += len(content)
            if size >= _BYTES_AT_ONCE:
                yield from lifted()
                size = 0
        else:
            yield from lifted()  # Failures are listed in the order of their lines.
            yield from parsed([(number, content)])
    yield from lifted()
