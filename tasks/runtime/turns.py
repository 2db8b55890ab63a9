"""One device, shared by a bulk unit and by the requests that should not wait for it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from shardmill.tasks.api.checkpoints import LENDER, listening
from shardmill.tasks.api.watchdog import watchdog


class Turns:
    """A first-come, first-served lock, which its holder lends at each checkpoint."""

    def __init__(self) -> None:
        self._line: deque[object] = deque()
        self._moved = Condition()

    @contextmanager
    def taken(self, seconds: float) -> Iterator[None]:
        """Hold the lock.

        Once this turn has lasted `seconds`, lend it to others at each checkpoint.
        """
        me = object()
        since = self._queue_up(me)

        def lend() -> None:
            nonlocal since
            if len(self._line) > 1:
                with watchdog().looking_away():
                    self._leave(me)
                    since = self._queue_up(me)

        def give_way(share: float) -> None:
            if time.monotonic() - since >= seconds:
                lend()

        token = LENDER.set(lend)
        try:
            with listening(give_way):
                yield
        finally:
            LENDER.reset(token)
            self._leave(me)

    def _queue_up(self, me: object) -> float:
        with self._moved:
            self._line.append(me)
            self._moved.wait_for(lambda: self._line[0] is me)
        return time.monotonic()

    def _leave(self, me: object) -> None:
        with self._moved:
            self._line.remove(me)
            self._moved.notify_all()


#: This process's lock. Where nothing else takes turns, it costs nothing.
TURNS = Turns()
