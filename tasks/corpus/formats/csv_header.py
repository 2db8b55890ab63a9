"""Find a table's header and its separator, below any title.

The header is the first row that names the text's column. A job that takes whole records needs no
such column, so there the rows' shapes tell.
"""

import csv
from contextlib import suppress
from itertools import islice

from shardmill.tasks.corpus.columns import no_such_column
from shardmill.tasks.corpus.formats.csv_lines import TableLines, TooLarge
from shardmill.tasks.corpus.source import Source

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udcfe"  # For a table of one column. No decoded text holds it.
_MAX_TITLE_LINES = 50


def find_header(lines: TableLines, source: Source) -> tuple[list[str], str] | None:
    """Return the header's names and its separator, or None for an empty file."""
    wanted = {name.casefold() for name in source.spec.text_fields}
    if source.spec.takes_whole_records:
        wanted = _likely_names(lines.peek()[:_MAX_TITLE_LINES], wanted)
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
            cells = _cells(line)
            is_empty = not line.strip(_SEPARATORS + " \n")
            width_above = 0 if is_empty else max(width_above, _filled(cells))
            if not is_empty:
                seen.append(cells)
    if seen or None in lines.row:
        likely = next((cells for cells in seen if _filled(cells) > 1), seen[0] if seen else [])
        raise no_such_column(source, source.spec.text_fields, likely)
    return None


def _likely_names(sample: list[str], text_names: set[str]) -> set[str]:
    """Return the names in the first line of several cells that is no narrower than the next."""
    filled = [line for line in sample if line.strip(_SEPARATORS + " \n")]
    if any(_as_header(line, text_names)[0] for line in filled[:1]):
        return text_names
    rows = list(map(_cells, filled))
    for cells, following in zip(rows, [*rows[1:], []], strict=False):
        if _filled(cells) >= max(_filled(following), 2):
            return {name.casefold() for name in cells if name}
    # The table has one column, or a space after each separator.
    if any(_as_header(line, text_names)[0] for line in filled):
        return text_names
    return {name.casefold() for line in filled[:1] for s in _SEPARATORS for name in _names(line, s)}


def _cells(line: str) -> list[str]:
    """Split a line at its likeliest separator. In prose a space follows the comma."""
    return max((_names(line.replace(f"{s} ", " "), s) for s in _SEPARATORS), key=_filled)


def _as_header(line: str, wanted: set[str]) -> tuple[list[str], str]:
    """Return a line's names and their separator, if a wanted name is among them."""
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
    return trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
