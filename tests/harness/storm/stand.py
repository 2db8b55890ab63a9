"""A cluster to be abused: a broker, two workers, and a client that is the real command."""

import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from harness import sabotage
from harness.disk import Disk
from harness.processes import COMMAND, Broker, family_of, is_alive, kill, started, until
from shardmill.client import BrokerError, Client

LEASE_SECONDS = 2


class Stand(ExitStack):
    def __init__(self, folder, queue, *, workers=2, flaw=None, **settings):
        super().__init__()
        self.folder, self._queue, self._flaw, self._size = folder, queue, flaw, workers
        self._settings = {"lease_seconds": LEASE_SECONDS, **settings}
        self.workers, self.command = [], None
        #: Every process that has belonged to a worker.
        self._seen = set()

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self.folder.mkdir(parents=True, exist_ok=True)
            self.log = self.enter_context((self.folder / "workers.log").open("a"))
            self.broker = self.enter_context(Broker(self.folder))
            self.disk = self.enter_context(Disk(self.folder / "disk"))
            self.mill = self.enter_context(Client(self.broker.address.url))
            self.env = self.broker.env | {
                f"SHARDMILL_{name.upper()}": str(value) for name, value in self._settings.items()
            }
            self.callback(lambda: kill(self._seen))
            self.workers = [self.new_worker() for _ in range(self._size)]
            undo.pop_all()
        return self

    def new_worker(self, slots=1):
        arguments = ["worker", "--queues", self._queue]
        arguments += ["--device", "cpu"] if self._queue == "classify" else ["--concurrency", slots]
        program = COMMAND
        if self._flaw:
            program, arguments = sys.executable, ["-P", sabotage.__file__, self._flaw, *arguments]
        return self.enter_context(
            started(*arguments, program=program, env=self.env, stdout=self.log, stderr=self.log)
        )

    def family(self, worker):
        with suppress(psutil.NoSuchProcess):
            self._seen.update(family := family_of(worker))
            return family
        return []

    def submit(self, job, out):
        self.arguments = [*job.arguments, "-o", out]
        self.resubmit()

    def resubmit(self):
        self._said = None
        self.command = self.enter_context(
            started(*self.arguments, env=self.env, stderr=subprocess.PIPE)
        )

    def ending(self):
        """What the command said, once it has ended. One that found no broker is run again."""
        if self.command.poll() is None:
            return None
        self._said = self._said or self.command.stderr.read()
        if self._said.startswith("Error: Cannot use the broker"):  # Before it had a job to follow.
            return self.resubmit()
        return self._said

    def status(self):
        """That of the running job, if there is one and the broker answers."""
        with suppress(BrokerError):
            return next(iter(self.mill.jobs(latest=0)), None)
        return None

    def stop_workers(self):
        """As an operator would. Returns the processes that are then left."""
        for worker in self.workers:
            self.family(worker)
            worker.terminate()
        with suppress(AssertionError):
            until(lambda: not any(map(is_alive, self._seen)), seconds=30)
        return [process for process in self._seen if is_alive(process)]
