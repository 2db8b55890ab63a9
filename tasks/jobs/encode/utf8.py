"""Take a shard's texts as UTF-8, which spares making a Python string of each, and undoing that.

A kernel lifts most texts out of their JSON lines, and a table of Arrow's types has them so already.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from shardmill.tasks.api import Failure, Frame, Record, ShardReader, size_of
from shardmill.tasks.jobs.encode.kernels.unquote import texts_in

_BYTES_AT_ONCE, _FRAMES_AT_ONCE = 1 << 18, 2048


def batches_of(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    size = 0
    for frame in frames:
        batch.append(frame)
        size += len(frame[1]) if isinstance(frame[1], bytes) else size_of(frame[1])
        if size >= _BYTES_AT_ONCE or len(batch) == _FRAMES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def lifted_texts(batch: list[Frame], field: str) -> list[bytes]:
    """Return each frame's text. Where that is empty, only the parser can tell what it holds."""
    texts = texts_in(_lines_in(batch), field.encode()).texts
    if all(texts):
        return texts
    return [text or _text_in(frame[1], field) for frame, text in zip(batch, texts, strict=True)]


def records_in(
    shard: ShardReader, file: int, batch: list[Frame], field: str
) -> Iterator[Record | Failure]:
    """Yield a batch's items. A record whose text is lifted has that as bytes in its field."""
    texts, starts, ends = texts_in(_lines_in(batch), field.encode())
    for place, (number, content) in enumerate(batch):
        if isinstance(content, bytes) and texts[place]:
            batch[place] = number, content[: starts[place]] + content[ends[place] :]
        elif isinstance(content, dict) and isinstance(content.get(field), bytes):
            texts[place], content[field] = content[field], ""
    for item, text in zip(shard.parse(file, batch), texts, strict=True):
        if text and isinstance(item, Record):
            item.fields[field] = text
            yield Record(file, item.line, "", item.fields, item.size + len(text), item.origin)
        else:
            yield item


def _lines_in(batch: list[Frame]) -> list[bytes]:
    return [content if isinstance(content, bytes) else b"" for _, content in batch]


def _text_in(content: object, field: str) -> bytes:
    """Return the text of a frame that is no line of JSON, if it plainly has one."""
    if type(content) is dict and isinstance(content := content.get(field), bytes):
        return content
    if isinstance(content, str):
        with suppress(UnicodeEncodeError):
            return content.encode()
    return b""
