"""A worker as its user sees it: a supervisor that keeps its pools running and sweeps the ledger."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from shardmill.broker.address import Address
from shardmill.broker.errors import BrokerError, ShardmillError
from shardmill.broker.ledger import SWEEP_SECONDS, Ledger
from shardmill.broker.queues import CONTROL, GROUPS, control_of
from shardmill.broker.specs import SPECS
from shardmill.tasks.neural.device import Device
from shardmill.workers.capacity import default_slots
from shardmill.workers.pool import Pool, run_pool

log = logging.getLogger(__name__)

_CONTROL_SLOTS = 2  # So that one long plan holds up no other, and no page of rows.
_MAX_CRASHES = 5  # In a row, of one pool, each within seconds of its start.
_SETTLED_SECONDS = 10


def pools_for(
    queues: Sequence[str], concurrency: int | None, devices: Sequence[Device], job: str = ""
) -> list[Pool]:
    """The pools that serve these queues. They preload what all their jobs need, or one `job`."""
    pools = []
    if cpu := [queue for queue in queues if queue in GROUPS["cpu"]]:
        jobs = [SPECS[job]] if job else SPECS.values()
        preload = [(queue, spec.job) for spec in jobs for queue in spec.queues if queue in cpu]
        pools.append(Pool("cpu", cpu, concurrency or default_slots(), preload))
    if gpu := [queue for queue in queues if queue in GROUPS["gpu"]]:
        pools += [Pool(f"gpu{n}", gpu, 1, device=device) for n, device in enumerate(devices)]
    control = [CONTROL, *map(control_of, queues)]
    return [*pools, Pool(CONTROL, control, _CONTROL_SLOTS, device=devices[0] if gpu else None)]


class Node:
    def __init__(self, address: Address, pools: Sequence[Pool]) -> None:
        self._address, self._pools = address, pools
        self._stop_requests = 0

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT. Running units may then end, unless a second one comes."""
        self._supervised = [_Supervised(pool, self._address) for pool in self._pools]
        gc.enable()
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, self._stop)
        ledger = Ledger(self._address)
        name = f"{os.getpid()}@{socket.gethostname()}"
        slots: Counter[str] = Counter()
        for pool in self._pools:
            slots.update(dict.fromkeys(pool.queues, pool.slots))
        try:
            while not self._stop_requests:
                for supervised in self._supervised:
                    supervised.keep_alive()
                with suppress(BrokerError):  # The pools report it, and reconnect.
                    ledger.sweep(name, slots)
                wait([each.process.sentinel for each in self._supervised], SWEEP_SECONDS)
        finally:
            for supervised in self._supervised:
                supervised.process.terminate()
            for supervised in self._supervised:
                supervised.process.join()

    def _stop(self, signal_number: int, frame: object) -> None:
        self._stop_requests += 1
        if self._stop_requests > 1:
            for supervised in self._supervised:
                supervised.process.kill()


class _Supervised:
    def __init__(self, pool: Pool, address: Address) -> None:
        self._pool, self._address = pool, address
        self._crashes = 0
        self._start()

    def keep_alive(self) -> None:
        if self.process.is_alive():
            return
        name, status = self._pool.name, self.process.exitcode
        was_quick = time.monotonic() - self._started < _SETTLED_SECONDS
        self._crashes = self._crashes + 1 if was_quick and status and status > 0 else 0
        if self._crashes >= _MAX_CRASHES:
            raise ShardmillError(f"The {name} pool fails whenever it starts. Its log says why.")
        log.warning("The %s pool ended with status %s. Starting it again.", name, status)
        self._start()

    def _start(self) -> None:
        """Fork, so that the libraries are imported once. The supervisor has no threads."""
        self._started = time.monotonic()
        self.process: BaseProcess = multiprocessing.get_context("fork").Process(
            target=run_pool, args=(self._pool, self._address, os.getpid())
        )
        self.process.start()
