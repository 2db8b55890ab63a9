"""A handle on a submitted job. It mirrors `AsyncJob`."""

from collections.abc import Iterator
from typing import Generic

from shardmill.broker.link import at_once, each_at_once
from shardmill.broker.messages import FailedRecord, JobStatus, Summary
from shardmill.broker.specs import RowT
from shardmill.client.async_job import AsyncJob, Progress


class Job(Generic[RowT]):
    def __init__(self, job: AsyncJob[RowT]) -> None:
        self.id, self._job = job.id, job

    def __repr__(self) -> str:
        return repr(self._job)

    def status(self) -> JobStatus:
        return at_once(self._job.status())

    def wait(self, timeout: float | None = None, progress: Progress | None = None) -> Summary:
        """Wait for the job to end, and call `progress` with its status meanwhile."""
        return at_once(self._job.wait(timeout, progress))

    def results(self) -> Iterator[RowT]:
        """Yield the rows in input order, as soon as they are committed."""
        return each_at_once(self._job.results())

    def errors(self) -> Iterator[FailedRecord]:
        """Wait for the job to end, and list its failed records in input order."""
        return each_at_once(self._job.errors())

    def cancel(self) -> JobStatus:
        """Stop the job, unless it has ended. What it has committed stays."""
        return at_once(self._job.cancel())

    def retry(self) -> "Job[RowT]":
        """Start a new job that does the units which are missing or had failed records."""
        return Job(at_once(self._job.retry()))
