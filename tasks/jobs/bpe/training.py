"""From distinct words to a vocabulary, with the kernels. Each member of a team runs this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.api import Team
from shardmill.tasks.jobs.bpe.alphabets import Existing, alphabet_for
from shardmill.tasks.jobs.bpe.kernels.cells import Cells, lay_out
from shardmill.tasks.jobs.bpe.kernels.merge import MAX_CELLS, MergeLoop, floor_for
from shardmill.tasks.jobs.bpe.kernels.pairs import Pairs, count_pairs, sum_pairs, symbols_in
from shardmill.tasks.jobs.bpe.kernels.replay import replay
from shardmill.tasks.jobs.bpe.kernels.words import Words
from shardmill.tasks.jobs.bpe.vocabulary import Vocabulary

_LARGEST_ROUND = 256
_PAIRS_AT_ONCE = 250_000


@dataclass
class History:
    """The merges and the alphabet so far. Any team can go on from them."""

    #: The symbols of the alphabet that the corpus has.
    symbols: list[int] = field(default_factory=list)
    #: Each merge's left token, right token and count.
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
        self._most_merges = self.spec.largest_size - (self.base.last_symbol if self.base else 0)
        self._min_count = max(self.spec.min_frequency, 1)
        self._max_size = self.spec.max_token_length or MAX_CELLS
        #: The keys of the pairs that spell a token of the base.
        self._forbidden: list[int] = []

    def run(self, history: History, report: Report) -> Vocabulary:
        """Go on from the history of the team's first member."""
        self._history = HISTORY.validate_json(self.team.exchange(HISTORY.dump_json(history))[0])
        while True:
            floor = self._merge(self._start(), report)
            if not self._vocabulary.room or floor == self._min_count:
                return self._vocabulary

    def _start(self) -> MergeLoop:
        history, base, sizes = self._history, self.base, self._alphabet.sizes()
        cells = lay_out(self.partitions(), self.capacity, self._alphabet, self._most_merges)
        known = [(a, b, new) for new, (a, b, _) in enumerate(history.merges, self._first_token)]
        for left, right, _ in known:
            sizes.append(sizes[left] + sizes[right])
        size_of = np.array(sizes, np.uint32)
        if known := [*(base.merges_in_symbols if base else ()), *known]:
            replay(cells, known, size_of)
        pairs, floor, symbols = self._best_pairs(cells, size_of)
        history.symbols = history.symbols or ([] if base else symbols)
        self._vocabulary, self._made = Vocabulary(self.spec, history.symbols, base), list[str]()
        for left, right, _ in history.merges:
            self._add(left, right)
        return MergeLoop(cells, pairs, size_of, self._vocabulary.room, floor, self._max_size)

    def _best_pairs(self, cells: Cells, sizes: NDArray[np.uint32]) -> tuple[Pairs, int, list[int]]:
        """Return the pairs to track, their floor, and the symbols of all pairs."""
        own = count_pairs(cells)
        best, floor, symbols = own[:0], self._min_count, set[int]()
        for pairs in self._summed(own):
            symbols.update(symbols_in(pairs))
            left, right = np.divmod(pairs["key"], 1 << 32)
            fits = sizes[left] + sizes[right] <= self._max_size
            best = np.concatenate([best, pairs[fits & ~np.isin(pairs["key"], self._forbidden)]])
            floor = floor_for(best, self._most_merges, floor, int(best["count"].max(initial=0)))
            best = best.compress(best["count"] >= floor)
        return best, floor, sorted(symbols)

    def _summed(self, own: Pairs) -> Iterator[Pairs]:
        """Yield all members' counts with this member's places, a bounded slice at a time."""
        slices = int(np.sum(self._from_all(np.array([len(own)])))) // _PAIRS_AT_ONCE + 1
        homes = (own["key"] + (own["key"] >> 32)) % slices
        for home in range(slices):
            everyones = [pairs.copy() for pairs in self._from_all(own.compress(homes == home))]
            for rank, pairs in enumerate(everyones):
                pairs["places"] *= rank == self.team.rank
            yield sum_pairs(everyones)

    def _merge(self, loop: MergeLoop, report: Report) -> int:
        """Merge until the vocabulary is full or no pair is above the floor. Return that floor."""
        vocabulary, history = self._vocabulary, self._history
        while len(chosen := loop.choose(self._round_size())):
            merges = [(*divmod(key, 1 << 32), count) for key, count, _, _ in chosen.tolist()]
            if self.base and (taken := [(a, b) for a, b, _ in merges if self._exists(a, b)]):
                loop.forbid(*taken[0])
                self._forbidden.append(taken[0][0] << 32 | taken[0][1])
                continue
            loop.settle(chosen, self._from_all(loop.join(chosen)), self.team.rank)
            for left, right, _ in merges:
                self._add(left, right)
            history.merges += merges
            report(vocabulary, history)
        return loop.floor

    def _round_size(self) -> int:
        """Return how many merges to choose at once.

        `choose` must see every pair that a merge can lower, even a forbidden one.

        The first merges have millions of places each, so few of them go into one round.
        """
        largest = 1 if self._forbidden else _LARGEST_ROUND
        return min(self._vocabulary.room, largest, 1 + len(self._history.merges) // 8)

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
