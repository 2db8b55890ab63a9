"""Plain text: a record is a whole file, a paragraph or a line."""

from collections import deque
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain, groupby

from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.records import UNDECODABLE, Frame, too_large, undecodable
from shardmill.tasks.corpus.source import CutFinder, Source, lines_of

#: A text that its job lets us cut is cut into pieces of about this many characters.
PIECE = 1 << 20

_BLANK = " \t\n"


def frames(source: Source) -> Iterator[Frame]:
    text, unit = source.text(), source.spec.text_unit
    if unit == "file":
        units: Iterator[tuple[int, str | None]] = enumerate(_whole(text, source.find_cut), 1)
    else:
        units = _paragraphs(text) if unit == "paragraph" else _lines(text)
    for line, content in units:
        if content is None:
            yield too_large(line)
        elif UNDECODABLE in content:
            yield undecodable(line, source.spec.encoding)
        else:
            yield line, content


def _lines(text: TextIOWrapper) -> Iterator[tuple[int, str | None]]:
    for number, line in enumerate(lines_of(text), 1):
        if not _is_blank(line):
            yield number, line and line.removesuffix("\n")


def _paragraphs(text: TextIOWrapper) -> Iterator[tuple[int, str | None]]:
    limit = records.MAX_RECORD_SIZE
    for is_blank, run in groupby(enumerate(lines_of(text), 1), lambda line: _is_blank(line[1])):
        if is_blank:
            continue
        first, size, lines = 0, 0, []
        for number, line in run:
            first, size = first or number, size + (limit + 1 if line is None else len(line))
            if line and size <= limit:
                lines.append(line)
        yield first, "".join(lines).removesuffix("\n") if size <= limit else None


def _is_blank(line: str | None) -> bool:
    return line is not None and not line.strip(_BLANK)


def _whole(text: TextIOWrapper, find_cut: CutFinder | None) -> Iterator[str | None]:
    """The file as one record. If it is too large for one, then in pieces where its job allows."""
    chunks = iter(lambda: text.read(PIECE), "")
    start: deque[str] = deque()
    size = 0
    for chunk in chunks:
        start.append(chunk)
        size += len(chunk)
        if size > records.MAX_RECORD_SIZE:
            again = (start.popleft() for _ in range(len(start)))
            yield from _pieces(chain(again, chunks), find_cut) if find_cut else [None]
            return
    yield _without_last_lines("".join(start))


def _pieces(chunks: Iterator[str], find_cut: CutFinder) -> Iterator[str | None]:
    """Cut at the first safe place in each chunk. The cuts follow from the text alone."""
    limit = records.MAX_RECORD_SIZE
    held = [next(chunks)]
    size = len(held[0])
    for chunk in chunks:
        # A cut must leave some text behind it, or the file's last line ends would stay.
        cut = find_cut(chunk.rstrip(_BLANK))
        if cut is not None:
            yield "".join([*held, chunk[:cut]]) if size <= limit else None
            held, size, chunk = [], 0, chunk[cut:]
        size += len(chunk)
        if size <= limit:
            held.append(chunk)
    yield _without_last_lines("".join(held)) if size <= limit else None


def _without_last_lines(text: str) -> str:
    """Without the last line's end and any blank lines after it: editors add and drop those."""
    end = text.find("\n", len(text.rstrip(_BLANK)))
    return text if end < 0 else text[:end]
