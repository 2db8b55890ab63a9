"""Take the texts of a shard's records and chats, as UTF-8."""

from collections.abc import Iterable, Iterator

from shardmill.tasks.api import Failure, Frame, Record, ShardReader, Spec, chat_in, messages_in
from shardmill.tasks.jobs.encode.utf8 import batches_of, lifted_texts


def texts_of(shard: ShardReader, file: int, frames: Iterable[Frame], spec: Spec) -> Iterator[bytes]:
    """Yield the texts in any order."""
    for batch in batches_of(frames):
        texts = lifted_texts(batch, spec.text_field)
        others = [frame for frame, text in zip(batch, texts, strict=True) if not text]
        shard.count_succeeded(len(batch) - len(others))
        yield from filter(None, texts)
        for item in shard.parse(file, others):
            if isinstance(item, Failure):
                shard.fail(item)
            elif (chat := chat_in(item, spec)) is None:
                yield item.text.encode()
            else:
                yield from _contents_of(chat, item, shard)


def _contents_of(chat: object, record: Record, shard: ShardReader) -> list[bytes]:
    try:
        contents = [message["content"] for message in messages_in(chat)]
    except ValueError as error:
        shard.fail(Failure(record.file, record.line, str(error), record.fields))
        return []
    return [content.encode() for content in contents if isinstance(content, str)]
