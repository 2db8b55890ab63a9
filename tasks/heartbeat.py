"""Keep a claim alive from a thread, for as long as its work runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from shardmill.broker.errors import BrokerError

_SECONDS = 0.25  # Far more often than a lease needs: a beat also carries the progress.


@contextmanager
def heartbeat(beat: Callable[[], object], seconds: float = _SECONDS) -> Iterator[None]:
    stop = Event()

    def keep_beating() -> None:
        while not stop.wait(seconds):
            with suppress(BrokerError):
                beat()

    thread = Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
