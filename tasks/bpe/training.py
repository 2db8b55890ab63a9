"""From distinct words to a vocabulary, with the kernels. Each member of a team runs this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe.alphabets import Existing, alphabet_for
from shardmill.tasks.bpe.kernels.cells import Cells, lay_out
from shardmill.tasks.bpe.kernels.merge import MAX_CELLS, MergeLoop
from shardmill.tasks.bpe.kernels.pairs import Pairs, count_pairs, sum_pairs, symbols_in
from shardmill.tasks.bpe.kernels.replay import replay
from shardmill.tasks.bpe.kernels.words import Words
from shardmill.tasks.bpe.vocabulary import Vocabulary
from shardmill.tasks.teams import Team

_LARGEST_ROUND = 256


@dataclass
class History:
    """All that has been decided. Any team can go on from it."""

    #: Those of the alphabet that the corpus has.
    symbols: list[int] = field(default_factory=list)
    #: Each with its left token, its right token and its count.
    merges: list[tuple[int, int, int]] = field(default_factory=list)


HISTORY = TypeAdapter(History)


def train(
    partitions: Iterable[Words],
    capacity: int,
    spec: TrainBpe,
    base: Existing | None,
    team: Team,
    history: History,
    report: Callable[[Vocabulary, History], None],
) -> Vocabulary:
    """`partitions` are this member's, and `capacity` their `cells_needed`. The `history` of the
    first member counts. `report` is called after each round.
    """
    alphabet, survey = base or alphabet_for(spec), _Survey(spec)
    cells = lay_out(survey.watching(partitions), capacity, alphabet)
    history = HISTORY.validate_json(team.exchange(HISTORY.dump_json(history))[0])
    first_token = alphabet.last_symbol + 1
    known = [(left, right, new) for new, (left, right, _) in enumerate(history.merges, first_token)]
    if known := [*(base.merges_in_symbols if base else ()), *known]:
        replay(cells, known, survey.longest_word)
    pairs = _pairs_of_all(cells, team)
    history.symbols = history.symbols or ([] if base else symbols_in(pairs))

    vocabulary, sizes, made = Vocabulary(spec, history.symbols, base), alphabet.sizes(), list[str]()

    def spelled(token: int) -> str:
        return alphabet.spell((token,)) if token < first_token else made[token - first_token]

    floor = 1 if base else survey.floor(vocabulary.room, team)
    for left, right, _ in history.merges:
        made.append(vocabulary.add_merge(spelled(left), spelled(right)))
        sizes.append(sizes[left] + sizes[right])
    loop = MergeLoop(
        cells,
        pairs,
        np.array(sizes, np.uint32),
        merges=vocabulary.room,
        min_count=max(spec.min_frequency, floor),
        max_size=spec.max_token_length or MAX_CELLS,
    )

    largest = _LARGEST_ROUND
    # The first merges have millions of places each, so few of them go into one round.
    while len(chosen := loop.choose(min(vocabulary.room, largest, 1 + len(history.merges) // 8))):
        merges = [(*divmod(key, 1 << 32), count) for key, count, _, _ in chosen.tolist()]
        if base and (
            taken := [m for m in merges if spelled(m[0]) + spelled(m[1]) in vocabulary.ids]
        ):
            loop.forbid(taken[0][0] << 32 | taken[0][1])
            largest = 1  # `choose` counts on seeing every pair that a merge can lower.
            continue
        loop.settle(chosen, _from_all(loop.join(chosen), team), team.rank)
        for left, right, _ in merges:
            made.append(vocabulary.add_merge(spelled(left), spelled(right)))
        history.merges += merges
        report(vocabulary, history)
    return vocabulary


def _from_all(own: NDArray[Any], team: Team) -> list[NDArray[Any]]:
    return [np.frombuffer(each, own.dtype) for each in team.exchange(own.view(np.uint8).data)]


def _pairs_of_all(cells: Cells, team: Team) -> Pairs:
    """With the counts of all members, and the places of this one."""
    everyones = [pairs.copy() for pairs in _from_all(count_pairs(cells), team)]
    for rank, pairs in enumerate(everyones):
        pairs["places"] *= rank == team.rank
    return sum_pairs(everyones)


class _Survey:
    """What is noted of the words as they pass."""

    def __init__(self, spec: TrainBpe) -> None:
        self._most, self._max_length = spec.largest_size, spec.max_token_length or MAX_CELLS
        self._highest = np.zeros(0, np.int64)
        self.longest_word = 0

    def watching(self, partitions: Iterable[Words]) -> Iterator[Words]:
        for words in partitions:
            # In either alphabet, these words hold a pair and may become one token.
            can_merge = (words.lengths >= 2) & (words.lengths < self._max_length)
            counts = np.concatenate([self._highest, words.counts[can_merge][-self._most :]])
            self._highest = np.sort(counts)[::-1][: self._most].copy()
            self.longest_word = max(self.longest_word, int(words.lengths.max(initial=0)) + 1)
            yield words

    def floor(self, merges: int, team: Team) -> int:
        """A count that each of the first N merges is sure to reach. Rarer pairs are not tracked.

        It is the count of the Nth most frequent word. A merge turns at most one word into a single
        token, so before the Nth merge one of those N words still holds a pair, at least that often.
        Most pairs of real text lie below it, and leaving them out halves the loop's time.
        """
        highest = np.sort(np.concatenate(_from_all(self._highest, team)))
        return int(highest[-merges]) if 0 < merges <= len(highest) else 1
