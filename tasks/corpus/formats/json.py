"""A .json file: an array of records, indented objects one after another, or JSONL by that name.

A syntax error outside JSONL is the whole file's, since the next record's start cannot be told.
"""

import json
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import count

from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.formats import jsonl
from shardmill.tasks.corpus.records import UNDECODABLE, BadFile, Frame, undecodable
from shardmill.tasks.corpus.source import Source

_CHUNK = 64 << 10
_SPACE = re.compile(r"\s*")
_NOT_JSONL = re.compile(r"\s*(\[|\{[ \t]*\n)")
_DECODER = json.JSONDecoder(strict=False, parse_int=str)


def frames(source: Source) -> Iterator[Frame]:
    if not _NOT_JSONL.match(source.text().read(_CHUNK)):
        yield from jsonl.frames(source)
        return
    for number, value in enumerate(_Values(source.text(), source.path), 1):
        is_valid = UNDECODABLE not in value
        yield (number, value.encode()) if is_valid else undecodable(number, source.spec.encoding)


class _Values:
    """Iterates over the text of each top-level JSON value, or of each element of an array."""

    def __init__(self, text: TextIOWrapper, path: str) -> None:
        self._text, self._path = text, path
        self._buffer, self._at = "", 0
        self._numbers = count(1)

    def __iter__(self) -> Iterator[str]:
        while self._peek():
            if not self._take("["):
                yield self._value()
                continue
            while not self._take("]"):
                yield self._value()
                if not self._take(",") and self._peek() != "]":
                    raise self._damaged("a comma or a bracket is missing", next(self._numbers))

    def _value(self) -> str:
        number = next(self._numbers)
        self._peek()
        while True:
            try:
                end = _DECODER.raw_decode(self._buffer, self._at)[1]
                if end < len(self._buffer) or not self._read_more(number):  # 12 may be 123.
                    value, self._at = self._buffer[self._at : end], end
                    return value
            except json.JSONDecodeError as error:
                if not self._read_more(number):
                    raise self._damaged(error.msg.removesuffix(" at"), number) from None
            except RecursionError:
                raise self._damaged("it is nested too deeply", number) from None

    def _take(self, character: str) -> bool:
        is_next = self._peek() == character
        self._at += is_next
        return is_next

    def _peek(self) -> str:
        """Return the next character that is not a space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more(0):
                return self._buffer[self._at : self._at + 1]

    def _read_more(self, number: int) -> bool:
        """Read as much again as is unparsed, so that a large record is not parsed over and over."""
        unparsed, limit = len(self._buffer) - self._at, records.MAX_RECORD_SIZE
        if unparsed > limit:
            raise self._damaged(f"it does not end within {limit >> 20} MiB", number)
        if more := self._text.read(min(max(unparsed, _CHUNK), limit + 1 - unparsed)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _damaged(self, cause: str, number: int) -> BadFile:
        return BadFile(self._path, f"is cut off or not valid JSON at record {number:,} ({cause})")
