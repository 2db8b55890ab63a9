"""Read a plain text file that is too large for one record in pieces, cut between pre-tokens."""

from collections.abc import Callable, Iterator

from shardmill.tasks.api import Frame, Source
from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.formats import text

#: In characters: about the size of a piece.
PIECE = 1 << 20

#: Finds a place in an excerpt where a cut changes no pre-token.
CutFinder = Callable[[str], int | None]


def frames(source: Source, find_cut: CutFinder) -> Iterator[Frame]:
    [whole] = text.frames(source)
    if whole != records.too_large(1):
        yield whole
        return
    again = source.text()
    for number, piece in enumerate(_pieces(iter(lambda: again.read(PIECE), ""), find_cut), 1):
        yield text.frame_of(number, piece, source.spec.encoding)


def _pieces(chunks: Iterator[str], find_cut: CutFinder) -> Iterator[str | None]:
    """Cut at the first safe place in each chunk. Yield None for a piece that is still too large."""
    limit = records.MAX_RECORD_SIZE
    held = [next(chunks)]
    size = len(held[0])
    for chunk in chunks:
        # A cut must leave some text behind it, or the file's last line ends would stay.
        cut = find_cut(chunk.rstrip(text.BLANK))
        if cut is not None:
            yield "".join([*held, chunk[:cut]]) if size <= limit else None
            held, size, chunk = [], 0, chunk[cut:]
        size += len(chunk)
        if size <= limit:
            held.append(chunk)
    yield text.without_last_lines("".join(held)) if size <= limit else None
