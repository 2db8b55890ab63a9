"""A handle on a submitted job."""

import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar, cast

from pydantic import BaseModel

from shardmill.broker.errors import BrokerError, JobFailed, UsageError, WaitTimeout
from shardmill.broker.jobs import FailedRecord, JobStatus, Request, Summary
from shardmill.broker.questions import ErrorsQuestion, Page, RowsQuestion
from shardmill.broker.queues import CONTROL
from shardmill.broker.specs import RowSpec, RowT
from shardmill.client.connection import Connection

_OUTAGE_SECONDS = 120  # How long a job's status may be out of reach before we give up.

Model = TypeVar("Model", bound=BaseModel)


class Job(Generic[RowT]):
    def __init__(self, job_id: str, request: Request, connection: Connection) -> None:
        self.id = job_id
        self._request, self._connection = request, connection
        self._ended: JobStatus | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> JobStatus:
        status = self._ended or self._connection.status(self.id)
        if status.state != "running":
            self._ended = status
        return status

    def wait(
        self, timeout: float | None = None, progress: Callable[[JobStatus], None] | None = None
    ) -> Summary:
        """Wait for the job to end, and call `progress` with its status meanwhile.

        Raises `UsageError` if the job was refused, `JobFailed` if it failed, and `WaitTimeout` if
        it still runs after `timeout` seconds. Failed records raise nothing: see `records.failed`.
        """
        statuses = self._statuses(timeout)
        while True:
            status = next(statuses)
            if progress:
                progress(status)
            _raise_if_failed(status)
            if status.summary:
                return status.summary

    def results(self) -> Iterator[RowT]:
        """The rows in input order, as soon as they are committed. Raises as `wait` does."""
        spec = self._request.spec
        if not isinstance(spec, RowSpec) or spec.format not in ("jsonl", "parquet"):
            raise UsageError("This job writes files and no rows. `wait` gives their names.")
        return cast(Iterator[RowT], self._rows(spec.row))

    def errors(self) -> Iterator[FailedRecord]:
        """Wait for the job to end, and list its failed records in input order.

        Of a job that stopped, those up to its first unfinished shard.
        """
        status = next(status for status in self._statuses(None) if status.state != "running")
        if status.started is None:
            _raise_if_failed(status)
        cursor: tuple[int, int] | None = (0, 0)
        while cursor:
            page = self._page(ErrorsQuestion, status, cursor)
            yield from rows_in(page.lines, FailedRecord)
            cursor = page.cursor

    def _rows(self, row: type[Model]) -> Iterator[Model]:
        cursor = (0, 0)
        for status in self._statuses(None):
            # Before the stage that reads the corpus, the folder may hold an earlier run's parts.
            while status.is_reading or status.state == "done":
                page = self._page(RowsQuestion, status, cursor)
                yield from rows_in(page.lines, row)
                if page.cursor is None:
                    return
                if page.cursor == cursor:
                    break
                cursor = page.cursor
            _raise_if_failed(status)

    def _page(
        self, kind: type[RowsQuestion | ErrorsQuestion], status: JobStatus, cursor: tuple[int, int]
    ) -> Page:
        assert status.started
        question = kind(
            job_id=self.id,
            job=self._request.job,
            output=self._request.output,
            started=status.started,
            is_done=status.state == "done",
            cursor=cursor,
        )
        return self._connection.ask(CONTROL, [question], Page)[0]

    def _statuses(self, timeout: float | None) -> Iterator[JobStatus]:
        """The status, again and again: promptly for a short job, and lightly for a long one."""
        started = last_answer = time.monotonic()
        while True:
            try:
                status = self.status()
            except BrokerError:
                if time.monotonic() - last_answer > _OUTAGE_SECONDS:
                    raise
            else:
                yield status
                last_answer = time.monotonic()
            waited = time.monotonic() - started
            if timeout is not None and waited >= timeout:
                raise WaitTimeout(f"Job {self.id} still runs after {timeout:g} s.")
            pause = min(0.02 + waited / 200, 0.5)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))


def rows_in(lines: str, row: type[Model]) -> Iterator[Model]:
    return map(row.model_validate_json, lines.split("\n")[:-1])


def _raise_if_failed(status: JobStatus) -> None:
    if status.state == "failed":
        raise (UsageError if status.refused else JobFailed)(status.error)
