"""What a client and its jobs share: the broker, and the local cluster if there is one."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.broker import extras
from shardmill.broker.address import Address
from shardmill.broker.errors import NoWorker, WaitTimeout
from shardmill.broker.jobs import JobStatus
from shardmill.broker.ledger import Ledger
from shardmill.broker.questions import Answer, Question, Questions
from shardmill.broker.queues import extra_of, how_to_serve
from shardmill.broker.specs import Spec

if TYPE_CHECKING:
    from shardmill.workers.local import LocalCluster

_PATIENCE_SECONDS = 5  # For a worker to show itself.


class Connection:
    def __init__(self, address: Address, cluster: "LocalCluster | None" = None) -> None:
        self.ledger, self._cluster = Ledger(address), cluster
        self._questions = Questions(self.ledger)

    def prepare_for(self, spec: Spec) -> None:
        if self._cluster:
            extras.require(extra_of(spec.queue))
            self._cluster.serve(spec)

    def status(self, job_id: str) -> JobStatus:
        if self._cluster:
            self._cluster.check()
        return self.ledger.status(job_id)

    def slots_of(self, queue: str) -> int:
        """How many units of this queue can run at once. Waits for a worker that is starting."""
        started = time.monotonic()
        while not (slots := self.ledger.slots().get(queue)):
            self._check(queue, started, None)
            time.sleep(0.02)
        return slots

    def ask(
        self,
        queue: str,
        questions: Sequence[Question],
        kind: type[Answer],
        timeout: float | None = None,
    ) -> list[Answer]:
        if self._cluster:
            self._cluster.check()
        started = time.monotonic()
        return self._questions.ask(
            queue, questions, kind, lambda: self._check(queue, started, timeout)
        )

    def close(self) -> None:
        try:
            self.ledger.close()
        finally:
            if self._cluster:
                self._cluster.close()

    def _check(self, queue: str, started: float, timeout: float | None) -> None:
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            raise WaitTimeout(f"No answer came within {timeout:g} s.")
        if self._cluster:
            self._cluster.check()
        elif waited > _PATIENCE_SECONDS and queue not in self.ledger.slots():
            raise NoWorker(
                f"No worker serves the {queue} queue. Start one with: {how_to_serve(queue)}"
            )
