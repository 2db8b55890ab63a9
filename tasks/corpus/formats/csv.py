"""CSV and TSV as spreadsheets and scripts save them. Every cell stays text.

The header is the first row that names the text's column, with any of the usual separators.
"""

import csv
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.columns import match_columns, no_such_column
from shardmill.tasks.corpus.records import UNDECODABLE, BadFile, Frame, too_large, undecodable
from shardmill.tasks.corpus.source import Source, lines_of

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udcfe"  # For a table of one column. No decoded text holds it.
_MAX_TITLE_LINES = 50

#: Its cells, or why it is broken, or None if it is too large.
_Row = list[str] | tuple[str] | None


def frames(source: Source) -> Iterator[Frame]:
    csv.field_size_limit(2**31 - 1)
    lines = _Lines(source)
    if not (found := _find_header(lines, source)):
        return
    header, separator = found
    columns = match_columns(header, source)
    # Where a space follows the header's separators, it belongs to the rows' too.
    is_spaced = f"{separator} " in (lines.row[-1] or "")
    for number, row in _rows(lines, separator, is_spaced, len(header)):
        if row is None:
            yield too_large(number)
        elif isinstance(row, tuple):
            yield number, row
        elif len(header) == 1 and '"' in (lines.row[0] or "") and not row[0].strip():
            yield number, dict.fromkeys(columns, row[0])  # Quoted, so a text and no empty row.
        elif not any(map(str.strip, row)) or (len(header) > 1 and _trimmed(row) == header):
            continue  # An empty row, or the header of a file that was appended.
        elif not _fits(row, len(header)):
            yield number, (f"The header has {len(header)} cells, and this row {len(row)}.",)
        elif any(UNDECODABLE in cell for cell in row):
            yield undecodable(number, source.spec.encoding)
        else:
            yield number, {name: row[column] for name, column in columns.items()}


class _TooLarge(Exception):
    pass


class _Lines:
    """The file's lines. All but the first of a row's can be put back, if the row is broken."""

    def __init__(self, source: Source) -> None:
        self._source, self._unread = source, lines_of(source.text())
        self._put_back: deque[str | None] = deque()
        self._credit = 1 << 20
        self.number = 0
        self.start_row()

    def start_row(self) -> None:
        self.row: list[str | None] = []
        self._size = 0

    def __iter__(self) -> "_Lines":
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
            raise _TooLarge
        return line

    def rewind_to_second_line(self) -> None:
        self._credit -= sum(len(line or "") for line in self.row[1:])
        if self._credit < 0:  # Else a file could be made to take quadratic time.
            raise self.bad_file(f"has too many stray quotes, up to line {self.number}")
        self._put_back.extendleft(reversed(self.row[1:]))
        self.number -= len(self.row) - 1

    def bad_file(self, problem: str) -> BadFile:
        return BadFile(self._source.path, problem)


def _rows(lines: _Lines, separator: str, is_spaced: bool, width: int) -> Iterator[tuple[int, _Row]]:
    """Each row with its first line. A stray quote costs its own line, not those that follow."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    while True:
        lines.start_row()
        number = lines.number + 1
        try:
            row = next(reader, None)
            if row is None:
                return
            if len(lines.row) == 1 or _fits(row, width):
                yield number, row
                continue
            reason = "A quoted cell is not closed where its row ends."
        except csv.Error as error:
            reason = f"The row's quotes do not match ({error})."
        except _TooLarge:
            if len(lines.row) == 1:
                yield number, None
                continue
            # A stray quote, or a huge cell whose lines must not be taken for rows?
            raise lines.bad_file(f"has a quoted cell that does not end, at line {number}") from None
        first = lines.row[0]
        lines.rewind_to_second_line()
        # Scripts write TSV without quoting, so there a quote can be just a character.
        cells = (first or "").removesuffix("\n").split("\t")
        yield number, cells if first and separator == "\t" and len(cells) == width else (reason,)


def _find_header(lines: _Lines, source: Source) -> tuple[list[str], str] | None:
    """The header's names and its separator, or None for an empty file."""
    wanted = source.spec.text_field.casefold()
    seen: list[list[str]] = []
    width_above = 0  # A title is narrower than its table, or an empty row parts the two.
    with suppress(_TooLarge):
        for line in islice(lines, _MAX_TITLE_LINES):
            for separator in [each for each in _SEPARATORS if each in line] or [_NO_SEPARATOR]:
                names = _names(line, separator)
                if wanted in map(str.casefold, names) and width_above < max(_filled(names), 2):
                    return names, separator
            # In prose a space follows the comma.
            cells = max((_names(line.replace(f"{s} ", " "), s) for s in _SEPARATORS), key=_filled)
            is_empty = not line.strip(_SEPARATORS + " \n")
            width_above = 0 if is_empty else max(width_above, _filled(cells))
            seen += [] if is_empty else [cells]
    if seen or None in lines.row:
        likely = next((cells for cells in seen if _filled(cells) > 1), seen[0] if seen else [])
        raise no_such_column(source, source.spec.text_field, likely)
    return None


def _names(line: str, separator: str) -> list[str]:
    return _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def _trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _fits(row: list[str], width: int) -> bool:
    return len(row) >= width and not any(map(str.strip, row[width:]))
