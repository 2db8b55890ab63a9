"""Plain text: a record is a whole file, a paragraph or a line."""

from collections.abc import Iterator
from io import TextIOWrapper
from itertools import groupby

from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.records import UNDECODABLE, Frame, too_large, undecodable
from shardmill.tasks.corpus.source import Source, lines_of

BLANK = " \t\n"


def frames(source: Source) -> Iterator[Frame]:
    cut = {"file": _whole, "paragraph": _paragraphs, "line": _lines}[source.spec.text_unit]
    for line, content in cut(source.text()):
        yield frame_of(line, content, source.spec.encoding)


def frame_of(line: int, content: str | None, encoding: str) -> Frame:
    """Return the frame for a text, or for None, which stands for one that is too large."""
    if content is None:
        return too_large(line)
    return undecodable(line, encoding) if UNDECODABLE in content else (line, content)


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
    return line is not None and not line.strip(BLANK)


def _whole(text: TextIOWrapper) -> Iterator[tuple[int, str | None]]:
    content = text.read(records.MAX_RECORD_SIZE + 1)
    yield 1, without_last_lines(content) if len(content) <= records.MAX_RECORD_SIZE else None


def without_last_lines(text: str) -> str:
    """Drop the last line's end and any blank lines after it, since editors add and remove those."""
    end = text.find("\n", len(text.rstrip(BLANK)))
    return text if end < 0 else text[:end]
