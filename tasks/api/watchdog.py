"""End this process when its work gives no checkpoint for too long.

Hung work may hold the GIL, so the timer is faulthandler's, which needs none. It logs where each
thread stood. The worker then starts a new process, and the ledger counts a loss.
"""

import faulthandler
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock

from shardmill.broker.settings import Settings
from shardmill.tasks.api.checkpoints import listening

_DEPTH = ContextVar("watched", default=0)
_STDERR = 2  # Celery puts something else in the place of `sys.stderr`.


class _Watchdog:
    """The process's one timer, which all of its threads share."""

    def __init__(self) -> None:
        self._seconds, self._lock = Settings.load().stall_seconds, Lock()
        self._watched, self._wound = 0, 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._count(1)
        token = _DEPTH.set(_DEPTH.get() + 1)
        try:
            with listening(self._hear):
                yield
        finally:
            _DEPTH.reset(token)
            self._count(-1)

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """Stop watching this thread while it waits for another, whose work may not be watched."""
        own = _DEPTH.get()
        self._count(-own)
        try:
            yield
        finally:
            self._count(own)

    def _hear(self, share: float) -> None:
        if time.monotonic() - self._wound > self._seconds / 100:
            self._count(0)

    def _count(self, change: int) -> None:
        with self._lock:
            self._watched, self._wound = self._watched + change, time.monotonic()
            if self._watched:
                faulthandler.dump_traceback_later(self._seconds, exit=True, file=_STDERR)
            else:
                faulthandler.cancel_dump_traceback_later()


watchdog = cache(_Watchdog)
