"""The engine that starts vLLM's server on this worker's GPUs, and keeps it running."""

import asyncio
import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_urlsafe
from threading import Lock

from shardmill.tasks.api import Device, JobFailed, Overloaded, this_worker
from shardmill.tasks.jobs.neural.engines.backlog import Backlog, Outage, in_loop
from shardmill.tasks.jobs.neural.engines.connection import Connection
from shardmill.tasks.jobs.neural.engines.guarded import GuardedProgram
from shardmill.tasks.jobs.neural.engines.replies import Fault
from shardmill.tasks.jobs.neural.engines.server import Server
from shardmill.tasks.jobs.neural.engines.vllm_command import command_for, environment_for, groups_of
from shardmill.tasks.jobs.neural.models.tenancy import Tenancy, Users

log = logging.getLogger(__name__)

#: How long it may stay unhealthy: as it starts, which may include a download, and later.
_START_SECONDS, _SICK_SECONDS = 2 * 3600, 60
_MOST_DEATHS = 3  # In a row, without a reply between them.


class VllmServer(Server):
    def __init__(self, arguments: list[str], pins: str, backlog: Backlog) -> None:
        self._arguments, self._pins, self._key = arguments, pins, token_urlsafe(24)
        self._program: GuardedProgram | None = None
        self._was_healthy = self._is_hung = False
        self._unwell_since = 0.0
        self._deaths = self._replies_at_start = 0
        super().__init__(Connection("", self._key), backlog, {})

    async def close(self) -> None:
        await super().close()
        await self._stop()

    async def revive(self) -> None:
        """Start vLLM unless it runs. Raise `Fault` until it is healthy."""
        if self._program and (self._program.status is not None or self._is_hung):
            await self._bury(self._program)
        if not self._program:
            self._start()
        await self.connection.check_health()
        if not self._was_healthy:
            self._was_healthy, self._unwell_since = True, time.monotonic()

    def outage_of(self, fault: Fault) -> Outage:
        if self._was_healthy and self.failed_looks == 1:
            self._unwell_since = time.monotonic()
        patience = _SICK_SECONDS if self._was_healthy else _START_SECONDS
        self._is_hung = time.monotonic() - self._unwell_since > patience
        if self._was_healthy:
            return Outage(f"vLLM does not answer on {this_worker()}.", is_planned=True)
        again = " again" if self._deaths else ""
        return Outage(f"vLLM is starting{again}, which can take minutes.", is_planned=True)

    def _start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.connection.url = f"http://127.0.0.1:{port}/v1"
        self._was_healthy, self._replies_at_start = False, self.replies
        self._is_hung, self._unwell_since = False, time.monotonic()
        command = command_for(self._arguments, port)
        try:
            self._program = GuardedProgram(command, environment_for(self._pins, self._key))
        except OSError as error:
            raise JobFailed(
                f"{command[0]} does not run on {this_worker()} ({error.strerror}). "
                "Check SHARDMILL_VLLM_COMMAND."
            ) from None

    async def _bury(self, program: GuardedProgram) -> None:
        """Clear away a vLLM that has ended or hangs. Give up on one that never gets to work."""
        how = "It hung" if program.status is None else f"It ended with status {program.status}"
        report = f"{how}. Its log ends:\n{program.end_of_log()}"
        await self._stop()
        self._deaths = 1 if self.replies > self._replies_at_start else self._deaths + 1
        if self._was_healthy and self._deaths < _MOST_DEATHS:
            log.warning("Starting vLLM again. %s", report)
            return
        what, self._deaths = "fails at each request" if self._was_healthy else "cannot start", 0
        raise JobFailed(f"vLLM {what} on {this_worker()}. {report}")

    async def _stop(self) -> None:
        program, self._program = self._program, None
        if program:
            await asyncio.to_thread(program.stop)


class Fleet:
    """This worker's vLLM servers. All have one model, and keep it until another is needed."""

    def __init__(self, device: Device) -> None:
        self._pins, self._tenancy = device.pin, Tenancy(device, self._stop, is_vllm=True)
        self._arguments: list[str] = []
        self._backlog, self._servers = Backlog(), list[VllmServer]()
        self._lock, self._users = Lock(), Users()

    @contextmanager
    def serving(self, arguments: list[str], gpus_each: int) -> Iterator[Backlog]:
        """Give the backlog of servers with these arguments. Raise `Overloaded` if others work."""
        with self._tenancy.using():
            if arguments != self._arguments:  # The other model's job may be between two units.
                time.sleep(self._users.seconds_until_idle)
            with self._lock:
                if arguments != self._arguments:
                    self._switch(arguments, gpus_each)
                self._users.enter()
            try:
                yield self._backlog
            finally:
                self._users.leave()

    def _switch(self, arguments: list[str], gpus_each: int) -> None:
        if self._users.seconds_until_idle:
            raise Overloaded("vLLM is busy with another model. Try again later.")
        groups = groups_of(self._pins, gpus_each)
        self._stop()
        self._arguments, self._backlog = arguments, Backlog()
        self._servers = [VllmServer(arguments, pins, self._backlog) for pins in groups]

    def _stop(self) -> None:
        for server in self._servers:
            in_loop(server.close())
        self._arguments, self._servers = [], []
