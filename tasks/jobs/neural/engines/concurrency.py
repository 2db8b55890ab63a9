"""Find out how many requests a server should have in flight, without being told.

Too few leave it idle. Too many wait in its queue, or are refused. So the limit grows while the time
for a token stays low, and falls when that time rises or the server refuses a request. It settles
between one and about four times what the server can work on at once.

The time is judged in rounds. By Little's law, it is the seconds that all requests spent in flight,
over the tokens that came back. That needs no wait for a round's slowest request.
"""

import time
from collections.abc import Callable
from math import inf

FIRST_LIMIT, MOST = 64, 2048

_ROUND_SECONDS = 0.5
_FEWEST_JUDGED = 24  # Replies. The time of fewer is mostly noise.
#: Over the best time: where growth slows, and where the limit is halved. A GPU's own time grows
#: with its batch, so these are wide.
_SLOW, _TOO_SLOW = 1.7, 3
#: What halving must do to the time, if the wait was in our own queue.
_FASTER = 0.8


class Concurrency:
    #: Of this round: its replies, their tokens, and the seconds that all requests were in flight.
    _replies: int
    _tokens: float
    _waited: float

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit: float = FIRST_LIMIT
        self._clock, self._changed, self._in_flight = clock, clock(), 0
        #: What the limit may gain in this round.
        self._step: float = FIRST_LIMIT
        self._best = self._before_halving = inf
        self._start_round()

    def sent(self) -> None:
        self._count(1)

    def ended(self) -> None:
        self._count(-1)

    def answered(self, tokens: float, *, may_grow: bool = True) -> None:
        """Note a request that has `ended` well, with the tokens that it cost."""
        if self._in_flight > self.limit:  # A lower limit is judged once it holds.
            self._start_round()
            return
        self._replies, self._tokens = self._replies + 1, self._tokens + tokens
        if may_grow and 2 * self._in_flight + 2 >= self.limit:  # Else the limit is not what binds.
            gained = self.limit + 2 * self._step / self._round_limit
            self.limit = min(gained, self._round_limit + self._step, MOST)
        is_due = self._clock() - self._round_start >= _ROUND_SECONDS
        if is_due and 2 * self._replies >= self._round_limit:
            self._end_round()

    def refused(self) -> None:
        """Note that the server had no room for a request. The limit stops growing."""
        self._step, self._round_limit, self._was_refused = 0, self.limit, True

    def give_up_place(self) -> None:
        """Lower the limit by a refused request's place, once that has waited."""
        self.limit = self._round_limit = max(self.limit - 1, 1)

    def _count(self, change: int) -> None:
        now = self._clock()
        self._waited += self._in_flight * (now - self._changed)
        self._in_flight, self._changed = self._in_flight + change, now

    def _start_round(self) -> None:
        self._round_start, self._round_limit = self._clock(), self.limit
        self._replies, self._tokens, self._waited, self._was_refused = 0, 0.0, 0.0, False

    def _end_round(self) -> None:
        slowness = self._slowness() if self._replies >= _FEWEST_JUDGED else 1
        if slowness > _TOO_SLOW:
            self.limit, self._step = max(self._round_limit / 2, 2 * _FEWEST_JUDGED), 0
        elif not self._was_refused:
            self._step = min(max(2 * self._step, 1), self.limit / (8 if slowness > _SLOW else 1))
        self._start_round()

    def _slowness(self) -> float:
        """Return this round's time for a token, over the best."""
        pace = self._waited / self._tokens
        has_slowed_itself = pace > _FASTER * self._before_halving  # The work, or the server.
        self._best = pace if has_slowed_itself else min(self._best, pace)
        slowness = pace / self._best
        self._before_halving = pace if slowness > _TOO_SLOW else inf
        return slowness
