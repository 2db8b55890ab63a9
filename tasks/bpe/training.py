"""From distinct words to a vocabulary, with the kernels. Each member of a team runs this."""

from collections.abc import Callable, Iterable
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

#: Called after each round.
Report = Callable[[Vocabulary, History], None]


@dataclass
class Training:
    spec: TrainBpe
    base: Existing | None
    team: Team
    #: Gives this member's words, a partition at a time. `capacity` is their `cells_needed`.
    partitions: Callable[[], Iterable[Words]]
    capacity: int

    def __post_init__(self) -> None:
        self._alphabet = self.base or alphabet_for(self.spec)
        self._first_token = self._alphabet.last_symbol + 1
        self._min_count = max(self.spec.min_frequency, 1)

    def run(self, history: History, report: Report) -> Vocabulary:
        """Go on from the history of the team's first member."""
        self._history = HISTORY.validate_json(self.team.exchange(HISTORY.dump_json(history))[0])
        while self._merge(self._start(), report) > self._min_count and self._vocabulary.room:
            pass
        return self._vocabulary

    def _start(self) -> MergeLoop:
        history, base = self._history, self.base
        cells = lay_out(self.partitions(), self.capacity, self._alphabet)
        known = [(a, b, new) for new, (a, b, _) in enumerate(history.merges, self._first_token)]
        if known := [*(base.merges_in_symbols if base else ()), *known]:
            replay(cells, known)
        pairs = self._pairs_of_all(cells)
        history.symbols = history.symbols or ([] if base else symbols_in(pairs))
        self._vocabulary, self._made = Vocabulary(self.spec, history.symbols, base), list[str]()
        sizes = self._alphabet.sizes()
        for left, right, _ in history.merges:
            self._add(left, right)
            sizes.append(sizes[left] + sizes[right])
        limits = self._vocabulary.room, self._min_count, self.spec.max_token_length or MAX_CELLS
        return MergeLoop(cells, pairs, np.array(sizes, np.uint32), *limits)

    def _merge(self, loop: MergeLoop, report: Report) -> int:
        """Until the vocabulary is full, or no pair is left above the floor, which is returned."""
        vocabulary, history, largest = self._vocabulary, self._history, _LARGEST_ROUND
        # The first merges have millions of places each, so few of them go into one round.
        while len(
            chosen := loop.choose(min(vocabulary.room, largest, 1 + len(history.merges) // 8))
        ):
            merges = [(*divmod(key, 1 << 32), count) for key, count, _, _ in chosen.tolist()]
            if self.base and (taken := [(a, b) for a, b, _ in merges if self._exists(a, b)]):
                loop.forbid(*taken[0])
                largest = 1  # `choose` counts on seeing every pair that a merge can lower.
                continue
            loop.settle(chosen, self._from_all(loop.join(chosen)), self.team.rank)
            for left, right, _ in merges:
                self._add(left, right)
            history.merges += merges
            report(vocabulary, history)
        return loop.floor

    def _add(self, left: int, right: int) -> None:
        self._made.append(self._vocabulary.add_merge(self._spelled(left), self._spelled(right)))

    def _exists(self, left: int, right: int) -> bool:
        return self._spelled(left) + self._spelled(right) in self._vocabulary.ids

    def _spelled(self, token: int) -> str:
        is_symbol = token < self._first_token
        return (
            self._alphabet.spell((token,)) if is_symbol else self._made[token - self._first_token]
        )

    def _from_all(self, own: NDArray[Any]) -> list[NDArray[Any]]:
        messages = self.team.exchange(own.view(np.uint8).data)
        return [np.frombuffer(message, own.dtype) for message in messages]

    def _pairs_of_all(self, cells: Cells) -> Pairs:
        """With the counts of all members, and the places of this one."""
        everyones = [pairs.copy() for pairs in self._from_all(count_pairs(cells))]
        for rank, pairs in enumerate(everyones):
            pairs["places"] *= rank == self.team.rank
        return sum_pairs(everyones)
