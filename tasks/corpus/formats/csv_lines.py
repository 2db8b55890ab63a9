"""A table's lines, for the csv module to read, with a way back from a broken row."""

from collections import deque

from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.records import BadFile
from shardmill.tasks.corpus.source import Source, lines_of


class TooLarge(Exception):
    """A line, or the lines of one row together, are past the size limit."""


class TableLines:
    """A table's lines. If a row is broken, all of its lines but the first can be put back."""

    def __init__(self, source: Source) -> None:
        self._source, self._unread = source, lines_of(source.text())
        self._put_back: deque[str | None] = deque()
        self._credit = 4 << 20
        self.number = 0
        self.start_row()

    def start_row(self) -> None:
        self.row: list[str | None] = []
        self._size = 0

    def __iter__(self) -> "TableLines":
        return self

    def __next__(self) -> str:
        if self._put_back:
            line = self._put_back.popleft()
        else:
            line = next(self._unread)
            self._credit += 4 * len(line or "")
        self.number += 1
        self.row.append(line)
        self._size += len(line or "")
        if line is None or self._size > records.MAX_RECORD_SIZE:
            raise TooLarge
        return line

    def peek(self) -> list[str]:
        """Return the next lines, about a megabyte of them, which stay to be read."""
        size = sum(len(line or "") + 64 for line in self._put_back)
        while size < 1 << 20 and (line := next(self._unread, "")) != "":
            self._put_back.append(line)
            size += len(line or "") + 64
        return [line for line in self._put_back if line]

    def rewind_to_second_line(self) -> None:
        self._credit -= sum(len(line or "") for line in self.row[1:])
        if self._credit < 0:  # Else a file could be made to take quadratic time.
            raise self.bad_file(f"has too many stray quotes, up to line {self.number}")
        self._put_back.extendleft(reversed(self.row[1:]))
        self.number -= len(self.row) - 1

    def bad_file(self, problem: str) -> BadFile:
        return BadFile(self._source.path, problem)
