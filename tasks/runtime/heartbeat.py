"""Keep a claim alive for as long as its work runs: a lease, a request, or a place in a team.

A thread beats. But a library may hold the GIL for minutes, and then no thread runs. So the claim
also lies as a file in a folder of the worker's, and the thread touches that file. When it stops
doing so while its process lives, another process beats in its place (`workers/keeper.py`).
"""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from threading import Event, Thread

from shardmill.broker.errors import BrokerError
from shardmill.broker.ledger.ledger import Ledger

#: The variable that names the folder of claims. Only the worker's user can open that folder.
CLAIMS = "SHARDMILL_CLAIMS"

#: One beat, in a form that can be pickled for the keeper, which gives it its own ledger.
StandIn = Callable[[Ledger], object]

_SECONDS = 0.25  # Far more often than a lease needs: a beat also carries the progress.


@contextmanager
def heartbeat(
    beat: Callable[[], object], seconds: float = _SECONDS, *, stand_in: StandIn | None = None
) -> Iterator[None]:
    stop = Event()
    claim = _leave_claim(stand_in) if stand_in else None

    def keep_beating() -> None:
        while not stop.wait(seconds):
            with suppress(BrokerError):
                beat()
            if claim:
                with suppress(OSError):
                    os.utime(claim)

    thread = Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        if claim:
            with suppress(OSError):
                claim.unlink()
        stop.set()
        thread.join()


def _leave_claim(stand_in: StandIn) -> Path | None:
    """Write a claim for the keeper, named PID.RANDOM.

    Without a keeper or disk space, work goes on.
    """
    if CLAIMS not in os.environ:
        return None
    claim = Path(os.environ[CLAIMS], f"{os.getpid()}.{token_hex(8)}")
    with suppress(OSError):
        claim.write_bytes(pickle.dumps(stand_in))
    return claim
