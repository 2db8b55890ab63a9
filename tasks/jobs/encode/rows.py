"""A record's row: the ids of its text, or those of its chat with their mask."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.broker.specs import Encode
from shardmill.tasks.api import Outcome, Preparation, Record, chat_in, field_of, or_failure
from shardmill.tasks.jobs.encode.encoders import encoder_for
from shardmill.tasks.jobs.encode.recognizing import Ids

if TYPE_CHECKING:
    from shardmill.tasks.jobs.encode.chats import ChatEncoder


def no_template(spec: Encode) -> str:
    return (
        f"{spec.tokenizer} has no chat template. Choose another --tokenizer, or give it one with "
        "train-bpe --extend and --chat-template."
    )


class RowMaker:
    def __init__(self, spec: Encode, preparation: Preparation) -> None:
        self._spec, self._model, self._settings = spec, preparation.content, preparation.settings
        self._encode = encoder_for(self._model, is_classic=self._settings["classic"])
        self._bos = np.array([self._settings["bos_id"]] if spec.bos else [], np.uint32)

    def __call__(self, records: Sequence[Record]) -> list[Outcome]:
        texts = [record.text or self._lifted_text(record) for record in records]
        return [
            {"ids": ids} if text else or_failure(partial(self._row_of, ids), record)
            for record, text, ids in zip(records, texts, self.ids_of(texts), strict=True)
        ]

    def ids_of(self, texts: Sequence[str | bytes]) -> list[Ids]:
        found = self._encode(texts)
        return [np.concatenate([self._bos, ids]) for ids in found] if len(self._bos) else found

    def _lifted_text(self, record: Record) -> bytes:
        """Return the text that `utf8.py` has left in a record's field, if it has."""
        text = record.fields.get(self._spec.text_field)
        return text if isinstance(text, bytes) else b""

    def _row_of(self, of_empty_text: Ids, record: Record) -> dict[str, Any]:
        chat, has_template = chat_in(record, self._spec), "chat" in self._settings
        if chat is None or (
            not has_template and field_of(record.fields, self._spec.text_field) == ""
        ):
            return {"ids": of_empty_text}
        if not has_template:
            raise ValueError(f"It has messages. {no_template(self._spec)}")
        if self._spec.format in ("parquet", "npy") and not self._settings["has_chats"]:
            raise ValueError(
                "It is a chat, but the corpus starts with none, so the parts have no place for "
                "its mask. Name the chats first, or encode them apart."
            )
        ids, mask = self._encode_chat(chat, *map(record.fields.get, ("system", "tools")))
        if len(self._bos) and not np.array_equal(ids[:1], self._bos):  # Templates may write it.
            ids, mask = np.concatenate([self._bos, ids]), np.pad(mask, (1, 0))
        return {"ids": ids, "assistant_mask": mask}

    @cached_property
    def _encode_chat(self) -> "ChatEncoder":
        from shardmill.tasks.jobs.encode.chats import ChatEncoder

        return ChatEncoder(self._model, self._encode, self._settings["chat"])
