"""A handle on a submitted job."""

import time
from collections.abc import Callable

from shardmill.broker.errors import BrokerError, JobFailed, UsageError, WaitTimeout
from shardmill.broker.jobs import JobStatus, Summary
from shardmill.broker.ledger import Ledger

_OUTAGE_SECONDS = 120  # How long `wait` bears with a broker that does not answer.


class Job:
    def __init__(self, job_id: str, ledger: Ledger, check: Callable[[], None] | None) -> None:
        self.id = job_id
        self._ledger, self._check_cluster = ledger, check

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> JobStatus:
        if self._check_cluster:
            self._check_cluster()
        return self._ledger.status(self.id)

    def wait(
        self, timeout: float | None = None, progress: Callable[[JobStatus], None] | None = None
    ) -> Summary:
        """Wait for the job to end, and call `progress` with its status meanwhile.

        Raises `UsageError` if the job was refused, `JobFailed` if it failed, and `WaitTimeout` if
        it still runs after `timeout` seconds. Failed records raise nothing: see `records.failed`.
        """
        started = last_answer = time.monotonic()
        while True:
            try:
                status = self.status()
            except BrokerError:
                if time.monotonic() - last_answer > _OUTAGE_SECONDS:
                    raise
            else:
                last_answer = time.monotonic()
                if progress:
                    progress(status)
                if status.state == "failed":
                    raise (UsageError if status.refused else JobFailed)(status.error)
                if status.summary:
                    return status.summary
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise WaitTimeout(f"Job {self.id} still runs after {timeout:g} s.")
            pause = min(0.02 + waited / 200, 0.5)  # Prompt for short jobs, light for long ones.
            time.sleep(pause if timeout is None else min(pause, timeout - waited))
