"""CSV and TSV as spreadsheets and scripts save them. Every cell stays text.

The header is the first row that names the text's column, with any of the usual separators.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardmill.tasks.corpus.columns import match_columns, no_such_column
from shardmill.tasks.corpus.records import UNDECODABLE, Frame, too_large, undecodable
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.corpus.table_lines import TableLines, TooLarge

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udcfe"  # For a table of one column. No decoded text holds it.
_MAX_TITLE_LINES = 50
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

#: Its cells, or why it is broken, or None if it is too large.
_Row = list[str] | tuple[str] | None


def frames(source: Source) -> Iterator[Frame]:
    csv.field_size_limit(2**31 - 1)
    lines = TableLines(source)
    if not (found := _find_header(lines, source)):
        return
    header, separator = found
    columns = match_columns(header, source)
    # Where a space follows the header's separators, it belongs to the rows' too.
    is_spaced = f"{separator} " in (lines.row[-1] or "")
    is_unquoted = separator == "\t" and _looks_unquoted(lines.peek(), len(header))
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=is_spaced,
        strict=True,
    )
    for number, row in _rows(reader, lines, separator, len(header)):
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


def _rows(
    reader: Iterator[list[str]], lines: TableLines, separator: str, width: int
) -> Iterator[tuple[int, _Row]]:
    """Each row with its first line. A stray quote costs its own line, not those that follow."""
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
        except csv.Error:
            reason = "The row's quotes do not match."
        except TooLarge:
            if len(lines.row) == 1:
                yield number, None
                continue
            # A stray quote, or a huge cell whose lines must not be taken for rows?
            raise lines.bad_file(f"has a quoted cell that does not end, at line {number}") from None
        first = lines.row[0]
        lines.rewind_to_second_line()
        # An unquoted TSV need not show that in its first lines.
        cells = (first or "").removesuffix("\n").split("\t")
        yield number, cells if first and separator == "\t" and len(cells) == width else (reason,)


def _looks_unquoted(sample: list[str], width: int) -> bool:
    """Scripts write TSV with a row a line, and quotes as they come. Spreadsheets double them."""
    rows = [line.removesuffix("\n").split("\t") for line in sample if line.strip()]
    with_quotes = [cell for row in rows for cell in row if '"' in cell]
    quoted = list(filter(_QUOTED.fullmatch, with_quotes))
    loose, doubled = len(with_quotes) - len(quoted), sum('""' in cell[1:-1] for cell in quoted)
    return len(rows) > 2 and all(len(row) == width for row in rows) and loose > doubled


def _find_header(lines: TableLines, source: Source) -> tuple[list[str], str] | None:
    """The header's names and its separator, or None for an empty file."""
    wanted = {name.casefold() for name in source.spec.text_fields}
    seen: list[list[str]] = []
    width_above = 0  # A title is narrower than its table, or an empty row parts the two.
    with suppress(TooLarge):
        for line in islice(lines, _MAX_TITLE_LINES):
            names, separator = _as_header(line, wanted)
            if names and width_above < max(_filled(names), 2):
                # "Reviews, text, 2020" is a title if the next line can be the header too.
                is_title = f"{separator} " in line and _is_title(lines.peek(), wanted)
                if not is_title:
                    return names, separator
            # In prose a space follows the comma.
            cells = max((_names(line.replace(f"{s} ", " "), s) for s in _SEPARATORS), key=_filled)
            is_empty = not line.strip(_SEPARATORS + " \n")
            width_above = 0 if is_empty else max(width_above, _filled(cells))
            seen += [] if is_empty else [cells]
    if seen or None in lines.row:
        likely = next((cells for cells in seen if _filled(cells) > 1), seen[0] if seen else [])
        raise no_such_column(source, source.spec.text_fields, likely)
    return None


def _as_header(line: str, wanted: set[str]) -> tuple[list[str], str]:
    """The line's names and their separator, if a wanted one is among them."""
    for separator in [each for each in _SEPARATORS if each in line] or [_NO_SEPARATOR]:
        names = _names(line, separator)
        if wanted.intersection(map(str.casefold, names)):
            return names, separator
    return [], ""


def _is_title(following: list[str], wanted: set[str]) -> bool:
    line = next(filter(str.strip, following), "")
    names, separator = _as_header(line, wanted)
    return bool(names) and f"{separator} " not in line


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
