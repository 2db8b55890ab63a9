"""A pool: one Celery worker, with its slots, on some queues."""

import gc
import os
import signal
import socket
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.loaders.app import AppLoader
from kombu.transport.redis import Channel
from redis import ConnectionError as RedisConnectionError

from shardmill.broker.address import Address
from shardmill.broker.app import create_app
from shardmill.broker.ledger.ledger import Ledger
from shardmill.broker.queues import CONTROL, GROUPS
from shardmill.broker.rpc.requests import RunRequest
from shardmill.tasks.api.device import Device
from shardmill.tasks.celery_tasks import bind
from shardmill.workers import responder
from shardmill.workers.supervision import end_with_parent

_SLOT_START_SECONDS = 120  # A spawned slot imports everything anew, perhaps from a slow disk.


class Pool(NamedTuple):
    name: str
    queues: list[str]
    slots: int
    #: The queues and jobs whose libraries are imported before it is forked.
    jobs: Sequence[tuple[str, str]] = ()
    #: Requests that load the models which should be ready.
    preload: Sequence[RunRequest] = ()
    #: What it runs transformers on. For the control pool, what it plans their jobs for.
    device: Device | None = None

    @property
    def runs_transformers(self) -> bool:
        return self.queues[0] in GROUPS["gpu"]

    def describe(self, address: Address) -> str:
        if self.device and self.runs_transformers:
            return f"{', '.join(self.queues)} at {address}, on {self.device.name}"
        queues = [CONTROL] if self.name == CONTROL else self.queues
        return f"{', '.join(queues)} at {address}, {self.slots} at once"


class SlotLoader(AppLoader):
    """Celery calls this in the pool, and again in a spawned slot, which inherits nothing."""

    def on_worker_init(self) -> None:
        bind(self.app, Ledger(_address()))

    def on_worker_process_init(self) -> None:
        if slot := self.app.conf.get("device_slot"):
            import_module(
                "shardmill.tasks.jobs.neural.models.model"
            )  # While the job is being planned.
            preload = list(map(RunRequest.model_validate_json, slot["preload"]))
            stop = responder.start_threads(slot["queues"], _address(), preload)
            signals.worker_process_shutdown.connect(lambda **details: stop(), weak=False)


def _address() -> Address:
    """As it stands. The settings' password may be that of another broker."""
    return Address(os.environ["SHARDMILL_BROKER_URL"])


def run_pool(pool: Pool, address: Address, supervisor: int) -> None:
    """Serve until told to stop, or until the process `supervisor` is gone."""
    end_with_parent()  # The check below does not run while the broker is away.
    os.environ["SHARDMILL_BROKER_URL"] = address.url
    os.environ.update(pool.device.environment() if pool.device else {})
    warnings.simplefilter("ignore", SecurityWarning)  # About root and pickle, which we refuse.
    _survive_broker_restarts()

    gc.freeze()  # The collector then leaves the shared pages alone, and is quick in every slot.
    gc.enable()

    def leave_if_orphaned() -> None:
        if os.getppid() != supervisor:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_ready(sender: Any, **details: Any) -> None:
        # It is about a setting that we chose.
        warnings.simplefilter("ignore", CPendingDeprecationWarning)
        sender.timer.call_repeatedly(1, leave_if_orphaned)

    signals.worker_ready.connect(on_ready, weak=False)
    celery: Any = create_app(address, loader=f"{__name__}:SlotLoader")
    if pool.runs_transformers:  # CUDA and Metal do not survive a fork.
        celery.conf.worker_pool_start_method = "spawn"
        preload = [request.model_dump_json() for request in pool.preload]
        celery.conf.device_slot = {"queues": pool.queues, "preload": preload}
    celery.conf.worker_proc_alive_timeout = _SLOT_START_SECONDS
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
    """Make kombu reconnect quietly. It would crash a busy worker with an AttributeError."""
    channel: Any = Channel
    connection_parameters = channel._connparams

    def checked(self: Any, asynchronous: bool = False) -> Any:
        if self.connection is None or self.connection.client is None:
            raise RedisConnectionError("The connection to the broker is closed.")
        return connection_parameters(self, asynchronous)

    channel._connparams = checked
    # Else it dumps its messages into a file whenever it cannot put them back. The ledger resends.
    channel.do_restore = False
