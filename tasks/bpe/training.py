"""From distinct words and their pair counts to a vocabulary, with the kernels."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe.alphabets import Alphabet, Token, alphabet_for
from shardmill.tasks.bpe.kernels.cells import cells_needed, lay_out
from shardmill.tasks.bpe.kernels.merge import MAX_CELLS, find_merges
from shardmill.tasks.bpe.kernels.pairs import Pairs, count_pairs, sum_pairs, symbols_in
from shardmill.tasks.bpe.kernels.words import Words
from shardmill.tasks.bpe.vocabulary import Vocabulary


def pairs_of(words: Words, alphabet: Alphabet) -> Pairs:
    return count_pairs(lay_out([words], cells_needed(words), alphabet))


def train(
    partitions: Iterable[Words],
    capacity: int,
    partitions_pairs: Sequence[Pairs],
    spec: TrainBpe,
    report: Callable[[int], None],
) -> Vocabulary:
    """`capacity` is the partitions' `cells_needed`. `report` hears the vocabulary's size."""
    pairs = sum_pairs(partitions_pairs)
    vocabulary = Vocabulary(spec, symbols_in(pairs))
    max_length = spec.max_token_length or MAX_CELLS
    floor = _Floor(vocabulary.room, max_length)
    alphabet = alphabet_for(spec)
    cells = lay_out(floor.watching(partitions), capacity, alphabet)
    first_token = alphabet.last_symbol + 1
    merges = find_merges(
        cells,
        pairs,
        first_token=first_token,
        merges=min(vocabulary.room, capacity),
        min_count=max(spec.min_frequency, floor.count),
        max_length=max_length,
        report=lambda made: report(len(vocabulary.ids) + made),
    )
    tokens: dict[int, Token] = {}
    for new, pair in enumerate(merges, first_token):
        left, right = (tokens.get(token, (token,)) for token in pair)
        vocabulary.add_merge(left, right)
        tokens[new] = left + right
    return vocabulary


class _Floor:
    """A count that each of the next N merges is sure to reach. Rarer pairs need not be tracked.

    It is the count of the Nth most frequent word. A merge turns at most one word into a single
    token, so before the Nth merge one of those N words still holds a pair, at least that often.
    Most pairs of real text lie below it, and leaving them out halves the loop's time.
    """

    def __init__(self, merges: int, max_length: int) -> None:
        self._merges, self._max_length = merges, max_length
        self._highest = np.zeros(0, np.int64)

    def watching(self, partitions: Iterable[Words]) -> Iterator[Words]:
        """Pass the partitions on. Any of their words give a true floor, and all the highest."""
        for words in partitions:
            # In either alphabet, these words hold a pair and may become one token.
            can_merge = (words.lengths >= 2) & (words.lengths < self._max_length)
            counts = np.concatenate([self._highest, words.counts[can_merge]])
            self._highest = np.sort(counts)[::-1][: self._merges].copy()
            yield words

    @property
    def count(self) -> int:
        return int(self._highest[-1]) if 0 < len(self._highest) == self._merges else 1
