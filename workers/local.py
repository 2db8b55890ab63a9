"""A private broker and workers on this machine, for one command or one local client."""

import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

from shardmill.broker.errors import BrokerError, JobFailed, UsageError
from shardmill.broker.install.embedded import server_command
from shardmill.broker.queues import TRANSFORMER_QUEUES, group_of, module_of
from shardmill.broker.settings import DeviceChoice
from shardmill.broker.specs import Spec
from shardmill.workers.capacity import default_slots
from shardmill.workers.process_group import Process, ProcessGroup

_START_SECONDS = 30


class LocalCluster:
    def __init__(self, slots: int | None, device: DeviceChoice | None) -> None:
        self._slots, self._device = slots, device
        self._workers: dict[tuple[str, ...], Process] = {}
        self._lock = Lock()
        self._group = ProcessGroup.take()
        self._socket = self._group.folder / "broker"
        self.url = f"unix://{self._socket}"
        try:
            self._broker = self._group.start(server_command(self._socket))
            self._await_broker()
        except BaseException:
            self.close()
            raise

    def serve(self, spec: Spec) -> None:
        """Start a worker for this job's queue, unless there is one."""
        with self._lock:
            self.check()
            queue = spec.queue_name
            # The built-in jobs on transformers share one process for each device.
            queues = TRANSFORMER_QUEUES if queue in TRANSFORMER_QUEUES else (queue,)
            if queues not in self._workers:
                self._workers[queues] = self._start_worker(queues, spec)

    def check(self) -> None:
        """Raise if a process that nothing restarts has ended, since no job could then go on."""
        if not self._group.is_open:
            raise UsageError("This local client is closed, or belongs to another process.")
        for process in [self._broker, *self._workers.values()]:
            if process.poll() is not None:
                name = "broker" if process is self._broker else "worker"
                raise JobFailed(
                    f"The local {name} ended ({self._group.cause_of_end(process)}). "
                    "Run the job again to resume it."
                )

    def close(self) -> None:
        self._group.close()

    def _start_worker(self, queues: tuple[str, ...], spec: Spec) -> Process:
        pools = {
            "queues": queues,
            "concurrency": self._slots or max(default_slots(), spec.least_slots),
            "devices": self._devices() if group_of(queues[0]) == "gpu" else [],
            "job": spec.job,
        }
        module = module_of(queues[0])
        return self._group.start_worker(
            {
                "url": self.url,
                "pools": pools,
                "modules": [module] if module else [],
                "folders": [str(Path.cwd()), *filter(None, sys.path)] if module else [],
            }
        )

    def _devices(self) -> Sequence[object]:
        from shardmill.workers.devices import find_devices  # Its imports take 0.1 s.

        return find_devices(self._device, None)

    def _await_broker(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._broker.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self._socket)) == 0:
                    return
            time.sleep(0.002)
        raise BrokerError(
            f"The embedded broker did not start ({self._group.cause_of_end(self._broker)}). "
            "Put a working valkey-server or redis-server on your PATH, or give one with --broker."
        )
