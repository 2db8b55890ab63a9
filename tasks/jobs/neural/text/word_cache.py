"""Tokenize many texts by looking their words up, for a tokenizer whose tokens never cross a space.

Most words of a text have come before, and a look-up takes a twentieth of the tokenizer's time. All
words' tokens lie in one table, and a batch gathers its own from there in one step.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

#: A row each for the tokens' ids, starts and ends, and for whether they start a word.
Columns = NDArray[np.int32]

_MOST_CHARACTERS = 4 << 20  # Of its words. A cache that has passed this starts anew.


class WordCache:
    _table: Columns
    #: By a word's number: its first column, its tokens and its characters.
    _firsts: NDArray[np.intp]
    _counts: NDArray[np.intp]
    _lengths: NDArray[np.intp]

    def __init__(self, tokenize: Callable[[list[str]], tuple[Columns, NDArray[np.intp]]]) -> None:
        """`tokenize` gives the tokens of new words, and how many each word has."""
        self._tokenize = tokenize
        self._clear()

    def columns_of(self, texts: Sequence[str]) -> tuple[Columns, list[int]]:
        """Return the tokens of all texts, and the bounds of each text's own among them."""
        words = " ".join(texts).split(" ")
        numbers = self._numbers_of(words)
        counts, strides = self._counts[numbers], self._lengths[numbers] + 1
        token_bounds, places = np.r_[0, counts.cumsum()], strides.cumsum() - strides
        gathered = np.repeat(self._firsts[numbers] - token_bounds[:-1], counts)
        columns = self._table[:, gathered + np.arange(len(gathered))]

        sizes = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
        text_places = sizes.cumsum() - sizes
        bounds = np.r_[token_bounds[np.searchsorted(places, text_places)], len(gathered)]
        columns[1:3] += np.repeat(places, counts) - np.repeat(text_places, np.diff(bounds))
        return columns, bounds.tolist()

    def _numbers_of(self, words: list[str]) -> NDArray[np.intp]:
        if self._lengths.sum() > _MOST_CHARACTERS:
            self._clear()
        if new := list(set(words).difference(self._numbers)):
            columns, counts = self._tokenize(new)
            self._numbers.update(
                zip(new, range(len(self._numbers), len(self._numbers) + len(new)), strict=True)
            )
            self._firsts = np.r_[self._firsts, self._table.shape[1] + counts.cumsum() - counts]
            self._counts = np.r_[self._counts, counts]
            self._lengths = np.r_[self._lengths, [len(word) for word in new]]
            self._table = np.concatenate([self._table, columns], axis=1)
        return np.fromiter(map(self._numbers.__getitem__, words), np.intp, len(words))

    def _clear(self) -> None:
        self._numbers: dict[str, int] = {}
        self._table = np.zeros((4, 0), np.int32)
        self._firsts = self._counts = self._lengths = np.zeros(0, np.intp)
