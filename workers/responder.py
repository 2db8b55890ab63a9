"""Serve `Client.run`, beside the bulk slots.

On the cpu group a responder is a process, so the system shares the cores for us. A GPU has only
one process. There it is a thread, which gets the device between two batches of a bulk unit.
Where a server does the work, requests need no turns, and each batch of them has a thread.
"""

import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event, Thread

from shardmill.broker.address import Address
from shardmill.broker.errors import BrokerError
from shardmill.broker.ledger.ledger import Ledger
from shardmill.broker.queues import module_of
from shardmill.broker.rpc.inbox import Inbox
from shardmill.broker.rpc.requests import RunRequest
from shardmill.tasks.jobs.map.importing import import_allowed
from shardmill.tasks.rpc.replies import reply_to_all
from shardmill.tasks.rpc.run import batcher_of
from shardmill.tasks.runtime.turns import TURNS
from shardmill.workers.streams import hand_over_streams
from shardmill.workers.supervision import STOP_SIGNALS

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.5
_TURN_SECONDS = 2  # After that, a long request takes turns with other work.
#: The requests in one batch. A process takes fewer, so that the others get some.
_MOST_IN_A_PROCESS, _MOST_ON_A_DEVICE = 32, 256
_THREADS = 2  # So that a short request need not wait for the end of a long one.
_MOST_CALLERS = 512


def warm(requests: Sequence[RunRequest]) -> None:
    """Load these requests' models and run them once."""
    for request in requests:
        try:
            list(batcher_of(request).replies([request.content], log.info))
        except Exception as error:
            log.warning("Not preloaded: %s", error)


def run_process(queues: Sequence[str], address: Address, supervisor: int) -> None:
    """Serve until told to stop, or until the process `supervisor` is gone."""
    signals: list[int] = []
    for stop in STOP_SIGNALS:
        signal.signal(stop, lambda number, frame: signals.append(number))
    hand_over_streams()
    # map imports its module on demand. Other jobs may need one, as for spaCy's components.
    if not all(map(module_of, queues)):
        import_allowed()
    reply = partial(_reply_in_turn, _MOST_IN_A_PROCESS)
    _serve(queues, address, reply, lambda: not signals and os.getppid() == supervisor)


def start_threads(
    queues: Sequence[str], address: Address, preload: Sequence[RunRequest], calls_servers: bool
) -> Callable[[], None]:
    """Start a slot's responders. Return a function that stops them after their requests."""
    stopping, callers = Event(), ThreadPoolExecutor(_MOST_CALLERS)

    def reply_at_once(inbox: Inbox, queue: str, name: str) -> None:
        callers.submit(_reply, _MOST_IN_A_PROCESS, inbox, queue, name).add_done_callback(_log_error)

    reply = reply_at_once if calls_servers else partial(_reply_in_turn, _MOST_ON_A_DEVICE)

    def serve(requests: Sequence[RunRequest]) -> None:
        with TURNS.taken(float("inf")):
            warm(requests)
        _serve(queues, address, reply, lambda: not stopping.is_set())

    warm_ups = [preload] + [[]] * (_THREADS - 1)  # One thread is enough to load the models.
    threads = [Thread(target=serve, args=[requests], daemon=True) for requests in warm_ups]
    for thread in threads:
        thread.start()

    def stop() -> None:
        stopping.set()
        for thread in threads:
            thread.join()
        callers.shutdown()

    return stop


def _reply(most: int, inbox: Inbox, queue: str, name: str) -> None:
    if requests := inbox.take(name, queue, most):
        reply_to_all(inbox, requests)


def _log_error(reply: Future[None]) -> None:
    if (error := reply.exception()) and not isinstance(error, BrokerError):
        log.error("A request failed.", exc_info=error)


def _reply_in_turn(most: int, inbox: Inbox, queue: str, name: str) -> None:
    with TURNS.taken(_TURN_SECONDS):
        _reply(most, inbox, queue, name)


def _serve(
    queues: Sequence[str],
    address: Address,
    reply: Callable[[Inbox, str, str], None],
    go_on: Callable[[], bool],
) -> None:
    inbox, order = Inbox(Ledger(address)), deque(queues)
    while go_on():
        with suppress(BrokerError):  # The pools report it. The callers will send again.
            if found := inbox.next_run(order, _WAIT_SECONDS):
                order.rotate()  # The first list that has a request is served.
                reply(inbox, *found)
            continue
        time.sleep(_WAIT_SECONDS)
