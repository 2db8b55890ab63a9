"""Read the records that start in a byte range of a JSONL file."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, NamedTuple

from pydantic_core import from_json

#: The longest line that is read. A longer one fails, without being held in memory.
MAX_RECORD_BYTES = 64 << 20

_CHUNK = 1 << 20


class Record(NamedTuple):
    #: Counted from 1, from the start of the range.
    line: int
    text: str


class Failure(NamedTuple):
    line: int
    reason: str
    id: Any = None


class JsonlReader:
    def __init__(self, stream: BufferedReader, start: int, end: int, text_field: str) -> None:
        self._stream, self._end, self._text_field = stream, end, text_field
        #: How far the reader has come, in bytes of the file and in lines of the range.
        self.position = start
        self.lines = 0

    def __iter__(self) -> Iterator[Record | Failure]:
        if self.position:  # A line that began before the range belongs to the range before.
            self.position = self._stream.seek(self.position - 1)
            self._skip_rest_of_line()
        while self.position < self._end and (line := self._stream.readline(MAX_RECORD_BYTES + 1)):
            self.position += len(line)
            self.lines += 1
            if len(line) > MAX_RECORD_BYTES and not line.endswith(b"\n"):
                self._skip_rest_of_line()
                yield Failure(self.lines, f"The line is longer than {MAX_RECORD_BYTES >> 20} MiB.")
            elif (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                yield self._parse(line)

    def _skip_rest_of_line(self) -> None:
        while self.position < self._end and (chunk := self._stream.readline(_CHUNK)):
            self.position += len(chunk)
            if chunk.endswith(b"\n"):
                return

    def _parse(self, line: bytes) -> Record | Failure:
        try:
            fields = from_json(line, cache_strings="keys")
        except ValueError as error:
            return Failure(self.lines, _why_unreadable(line, error))
        if not isinstance(fields, dict):
            return Failure(self.lines, "The line is not a JSON object.")
        text = fields.get(self._text_field)
        if isinstance(text, str):
            return Record(self.lines, text)
        if self._text_field in fields:
            reason = f'The field "{self._text_field}" is not a string.'
        else:
            names = ", ".join(name[:40] for name in list(fields)[:20]) or "none"
            reason = f'There is no field "{self._text_field}". The record\'s fields: {names}.'
        own_id = fields.get("id")
        return Failure(self.lines, reason, own_id if isinstance(own_id, str | int) else None)


def _why_unreadable(line: bytes, error: ValueError) -> str:
    if line.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return "The file is UTF-16. Save it as UTF-8."
    try:
        line.decode()
    except UnicodeDecodeError as invalid:
        return f"Invalid UTF-8 at byte {invalid.start + 1} of the line."
    return "Invalid JSON: " + re.sub(r" at line \d+ column", " at column", f"{error}.")
