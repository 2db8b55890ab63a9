"""Parts that hold a shard's tokens back to back, each record's followed by the end token."""

import shutil
import struct
from array import array
from collections.abc import Sequence
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from shardmill.tasks.api import ARRAY_SLICE, Facts, Part, storage_errors
from shardmill.tasks.jobs.encode.recognizing import Ids

_MAGIC = b"MMIDIDX\0\0"
_TYPE_CODES = {"uint16": 8, "int32": 4}


class TokenArray(Part):
    has_ids = False
    _tokens: IO[bytes]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._dtype = np.dtype(self.settings["dtype"]).newbyteorder("<")
        self._eos = np.array([self.settings["eos_id"]], self._dtype)
        self._lengths = array("i")

    def add_texts(self, texts: Sequence[Ids]) -> None:
        """Add the ids of many short records that are plain texts."""
        pieces = [self._eos.astype(np.uint32)] * (2 * len(texts))
        pieces[::2] = texts
        self._append(np.concatenate(pieces))
        self._lengths.extend([len(ids) + 1 for ids in texts])
        self.records += len(texts)
        self.rows += len(texts)

    def write(self, row: dict[str, Any]) -> None:
        self._append(row["ids"])
        self._tokens.write(self._eos.data)
        self._lengths.append(len(row["ids"]) + 1)

    def _append(self, ids: Ids) -> None:
        for start in range(0, len(ids), ARRAY_SLICE):
            self._tokens.write(ids[start : start + ARRAY_SLICE].astype(self._dtype).data)

    def facts(self) -> Facts:
        return {"tokens": sum(self._lengths)} if self.rows else {}


class MegatronPart(TokenArray):
    """Megatron's indexed dataset: all tokens in a .bin, and an .idx that finds each record's.

    The index is little-endian: the magic, u64 version, u8 type, u64 sequences, u64 length of the
    document index; then i32 lengths, i64 byte offsets, and the document index as i64.
    """

    suffixes = ("bin", "idx")

    def close(self) -> None:
        lengths, code = np.array(self._lengths, "<i4"), _TYPE_CODES[self.settings["dtype"]]
        offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * self._dtype.itemsize
        index = self.create("idx")
        index.write(_MAGIC + struct.pack("<QBQQ", 1, code, len(lengths), len(lengths) + 1))
        for numbers in (lengths, offsets, np.arange(len(lengths) + 1, dtype="<i8")):
            index.write(numbers.tobytes())

    @cached_property
    def _tokens(self) -> IO[bytes]:  # type: ignore[override]
        return self.create("bin")


class NpyPart(TokenArray):
    """NumPy's arrays: the tokens, where each record starts in them, and for chats the mask.

    A file's header holds its length, and an object store cannot go back to it. So the values wait
    in temporary files.
    """

    suffixes = ("tokens.npy", "offsets.npy", "mask.npy")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._has_mask = bool(self.settings.get("has_chats"))
        with storage_errors():
            self._tokens, self._mask = TemporaryFile(), TemporaryFile()  # noqa: SIM115

    def __exit__(self, *exception: object) -> None:
        with self._tokens, self._mask:
            super().__exit__(*exception)

    def add_texts(self, texts: Sequence[Ids]) -> None:
        super().add_texts(texts)
        if self._has_mask:
            self._mask.write(b"\1" * (sum(map(len, texts)) + len(texts)))

    def write(self, row: dict[str, Any]) -> None:
        super().write(row)
        if "assistant_mask" in row:
            self._mask.write(row["assistant_mask"].tobytes() + b"\0")
        elif self._has_mask:  # A plain text among chats is learned whole.
            self._mask.write(b"\1" * self._lengths[-1])

    def close(self) -> None:
        offsets = np.cumsum([0, *self._lengths], dtype="<i8")
        self._copy(self._tokens, "tokens.npy", self._dtype.str, int(offsets[-1]))
        np.save(self.create("offsets.npy"), offsets)
        if self._has_mask:
            self._copy(self._mask, "mask.npy", "|u1", int(offsets[-1]))

    def _copy(self, values: IO[bytes], suffix: str, dtype: str, count: int) -> None:
        file, header = (
            self.create(suffix),
            {"descr": dtype, "fortran_order": False, "shape": (count,)},
        )
        np.lib.format.write_array_header_1_0(file, header)
        values.seek(0)
        shutil.copyfileobj(values, file, 1 << 20)
