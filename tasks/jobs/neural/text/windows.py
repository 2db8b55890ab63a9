"""Cover a text's tokens with windows that a model can take."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.api import sentences_of
from shardmill.tasks.jobs.neural.text.reader import Tokens


def windows_of(tokens: Tokens, size: int, overlap: int = 0) -> list[range]:
    """Return windows of at most `size` tokens.

    They end between sentences if they can, or else words.

    Without overlap they are of about equal size. With it, each run of that many tokens lies whole
    in one of them.
    """
    if len(tokens) <= size:
        return [range(len(tokens))]
    sentence_starts = np.zeros(len(tokens) + 1, np.bool_)
    characters = [sentence.start for sentence in sentences_of(tokens.text)]
    sentence_starts[np.searchsorted(tokens.ends, characters, side="right")] = True
    cuts = [tokens.word_starts] if overlap else [sentence_starts, tokens.word_starts]
    return list(_cover(len(tokens), size, overlap, cuts))


def _cover(
    count: int, size: int, overlap: int, cuts: Sequence[NDArray[np.bool_]]
) -> Iterator[range]:
    start = 0
    while (rest := count - start) > size:
        best = size if overlap else rest // -(-rest // size)
        least = (best + overlap) // 2 + 1
        end = _nearest(start + best, range(start + least, start + size + 1), cuts)
        yield range(start, end)
        earlier = range(max(end - 2 * overlap, start + 1), end - overlap + 1)
        start = _nearest(end - overlap, earlier, cuts)
    yield range(start, count)


def _nearest(place: int, within: range, cuts: Sequence[NDArray[np.bool_]]) -> int:
    for allowed in cuts:
        if len(found := np.flatnonzero(allowed[within.start : within.stop]) + within.start):
            return int(found[np.abs(found - place).argmin()])
    return place
