"""Parts as Megatron's indexed dataset: all tokens in a .bin, and an .idx that finds each record's.

The index is little-endian: the magic, u64 version, u8 type, u64 sequences, u64 length of the
document index; then i32 lengths, i64 byte offsets, and the document index as i64.
"""

import struct
from array import array
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from shardmill.tasks.api import ARRAY_SLICE, Facts, Part

_MAGIC = b"MMIDIDX\0\0"
_TYPE_CODES = {"uint16": 8, "int32": 4}


class MegatronPart(Part):
    suffixes = ("bin", "idx")
    has_ids = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._dtype = np.dtype(self.settings["dtype"]).newbyteorder("<")
        self._eos = np.array([self.settings["eos_id"]], self._dtype).tobytes()
        self._lengths = array("i")

    def write(self, row: dict[str, Any]) -> None:
        ids = row["ids"]
        for start in range(0, len(ids), ARRAY_SLICE):
            self._tokens.write(ids[start : start + ARRAY_SLICE].astype(self._dtype).tobytes())
        self._tokens.write(self._eos)
        self._lengths.append(len(ids) + 1)

    def close(self) -> None:
        lengths, code = np.array(self._lengths, "<i4"), _TYPE_CODES[self.settings["dtype"]]
        offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * self._dtype.itemsize
        index = self.create("idx")
        index.write(_MAGIC + struct.pack("<QBQQ", 1, code, len(lengths), len(lengths) + 1))
        for numbers in (lengths, offsets, np.arange(len(lengths) + 1, dtype="<i8")):
            index.write(numbers.tobytes())

    def facts(self) -> Facts:
        return {"tokens": sum(self._lengths)} if self.rows else {}

    @cached_property
    def _tokens(self) -> BinaryIO:
        return self.create("bin")
