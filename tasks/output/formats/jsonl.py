"""Write a part as JSON Lines."""

from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import orjson

from shardmill.tasks.output.parts import ARRAY_SLICE, SLICE, Part, Table, as_json


class JsonlPart(Part):
    suffixes = ("jsonl",)

    def write(self, copied: dict[str, Any], result: dict[str, Any]) -> None:
        # pydantic takes any number that JSON can hold, and orjson NumPy's arrays, quickly.
        before = as_json(copied)[:-1] + b"," * bool(copied)
        write = self._file.write
        for name, value in result.items():
            write(b'%b"%b":' % (before, name.encode()))
            if isinstance(value, Table):
                write(b"[")
                for start in range(0, len(value), SLICE):
                    write(b"," * bool(start) + orjson.dumps(value.rows(start, start + SLICE))[1:-1])
                write(b"]")
            elif isinstance(value, np.ndarray) and len(value) > ARRAY_SLICE:
                separator = b"["
                for start in range(0, len(value), ARRAY_SLICE):
                    numbers = value[start : start + ARRAY_SLICE]
                    write(
                        separator + orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
                    )
                    separator = b","
                write(b"]")
            else:
                write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
            before = b","
        write(b"}\n")

    @cached_property
    def _file(self) -> BinaryIO:
        return self.create("jsonl")
