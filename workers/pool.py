"""A pool: one Celery worker, with its slots, on some queues."""

import gc
import os
import signal
import socket
import warnings
from typing import Any, NamedTuple

from celery import signals
from celery.exceptions import SecurityWarning
from kombu.transport.redis import Channel
from redis import ConnectionError as RedisConnectionError

from shardmill.broker.address import Address
from shardmill.broker.ledger import Ledger
from shardmill.tasks.binding import bind
from shardmill.tasks.kinds import kind_of


class Pool(NamedTuple):
    name: str
    queues: list[str]
    slots: int
    #: The jobs whose libraries it loads before it forks its slots.
    preload: list[str]


def run_pool(pool: Pool, address: Address, supervisor: int) -> None:
    """Serve until told to stop, or until the process `supervisor` is gone."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_DFL)
    # The slots are the parallelism. Threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    warnings.simplefilter("ignore", SecurityWarning)  # About root and pickle, which we refuse.
    _survive_broker_restarts()

    ledger = Ledger(address)
    bind(ledger)
    for job in pool.preload:
        kind_of(job).preload()
    gc.freeze()  # The collector then leaves the shared pages alone, and is quick in every slot.
    gc.enable()

    def leave_if_orphaned() -> None:
        if os.getppid() != supervisor:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_ready(sender: Any, **details: Any) -> None:
        sender.timer.call_repeatedly(1, leave_if_orphaned)

    signals.worker_ready.connect(on_ready, weak=False)
    celery: Any = ledger.app
    celery.Worker(
        hostname=f"{pool.name}-{supervisor}@{socket.gethostname()}",
        queues=pool.queues,
        concurrency=pool.slots,
        loglevel="WARNING",
        quiet=True,
        without_mingle=True,
        without_gossip=True,
    ).start()


def _survive_broker_restarts() -> None:
    """Make kombu reconnect where it would crash a busy worker with an AttributeError."""
    channel: Any = Channel
    connection_parameters = channel._connparams

    def checked(self: Any, asynchronous: bool = False) -> Any:
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to the broker is closed.")
        return connection_parameters(self, asynchronous)

    channel._connparams = checked
