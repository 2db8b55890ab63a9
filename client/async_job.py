"""A handle on a submitted job, for asyncio."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from inspect import isawaitable
from typing import Generic, TypeVar, cast

from pydantic import BaseModel

from shardmill.broker.errors import BrokerError, JobCancelled, JobFailed, UsageError, WaitTimeout
from shardmill.broker.messages import MESSAGE_VERSION, FailedRecord, JobStatus, Request, Summary
from shardmill.broker.queues import CONTROL
from shardmill.broker.rpc.requests import ErrorsRequest, Page, RowsRequest
from shardmill.broker.specs import RowSpec, RowT
from shardmill.client.connection import Connection
from shardmill.client.rpc import call_workers
from shardmill.client.submitting import submit

_OUTAGE_SECONDS = 120  # How long the broker may be out of reach before we give up.

Model = TypeVar("Model", bound=BaseModel)
Progress = Callable[[JobStatus], object]


class AsyncJob(Generic[RowT]):
    def __init__(self, job_id: str, request: Request, connection: Connection) -> None:
        self.id = job_id
        self._request, self._connection = request, connection
        self._ended: JobStatus | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    async def status(self) -> JobStatus:
        status = self._ended or await self._connection.status(self.id)
        if status.state != "running":
            self._ended = status
        return status

    async def wait(self, timeout: float | None = None, progress: Progress | None = None) -> Summary:
        """Wait for the job to end, and call `progress` with its status meanwhile.

        Raises `UsageError` if the job was refused, `JobFailed` if it failed, and `WaitTimeout` if
        it still runs after `timeout` seconds. Failed records raise nothing: see `records.failed`.
        """
        polling = _Polling(self, timeout)
        while True:
            status = await polling.status()
            if progress and isawaitable(called := progress(status)):
                await called
            _raise_if_failed(status)
            if status.summary:
                return status.summary

    def results(self) -> AsyncIterator[RowT]:
        """Yield the rows in input order, as soon as they are committed. Raises as `wait` does."""
        spec = self._request.spec
        if not isinstance(spec, RowSpec) or spec.format not in ("jsonl", "parquet"):
            raise UsageError("This job writes files and no rows. `wait` gives their names.")
        return cast(AsyncIterator[RowT], self._rows(spec.row))

    async def errors(self) -> AsyncIterator[FailedRecord]:
        """Wait for the job to end, and list its failed records in input order.

        Of a job that stopped, those of its finished shards.
        """
        polling = _Polling(self, None)
        while (status := await polling.status()).state == "running":
            pass
        if status.started is None:
            _raise_if_failed(status)
        cursor: tuple[int, int] | None = (0, 0)
        while cursor:
            page = await self._page(ErrorsRequest, status, cursor)
            for row in rows_in(page.lines, FailedRecord):
                yield row
            cursor = page.cursor

    async def cancel(self) -> JobStatus:
        """Stop the job, unless it has ended. What it has committed stays."""
        await self._connection.link.call("ledger/cancel", self.id)
        return await self.status()

    async def retry(self) -> "AsyncJob[RowT]":
        """Start a new job that does the units which are missing or had failed records."""
        status = await self.status()
        if status.state == "running":
            raise UsageError(f"Job {self.id} still runs. Wait for it, or cancel it first.")
        overwrite = self._request.overwrite and status.started is None
        again = {"overwrite": overwrite, "retry": True, "version": MESSAGE_VERSION}
        request = self._request.model_copy(update=again)
        return AsyncJob(await submit(self._connection, request), request, self._connection)

    async def _rows(self, row: type[Model]) -> AsyncIterator[Model]:
        cursor, polling = (0, 0), _Polling(self, None)
        while True:
            status = await polling.status()
            # Before the stage that reads the corpus, the folder may hold an earlier run's parts.
            while status.is_reading or status.state == "done":
                try:
                    page = await self._page(RowsRequest, status, cursor)
                except BrokerError:
                    if status.state != "running":
                        raise
                    break
                for each in rows_in(page.lines, row):
                    yield each
                if page.cursor is None:
                    return
                if page.cursor == cursor:
                    break
                cursor = page.cursor
            _raise_if_failed(status)

    async def _page(
        self, kind: type[RowsRequest | ErrorsRequest], status: JobStatus, cursor: tuple[int, int]
    ) -> Page:
        assert status.started
        request = kind(
            job_id=self.id,
            job=self._request.job,
            output=self._request.output,
            started=status.started,
            is_done=status.state == "done",
            cursor=cursor,
        )
        return (await call_workers(self._connection, CONTROL, [request], Page))[0]


class _Polling:
    """Reads a job's status again and again: often for a short job, and seldom for a long one."""

    def __init__(self, job: AsyncJob[BaseModel], timeout: float | None) -> None:
        self._job, self._timeout = job, timeout
        self._started, self._is_first = time.monotonic(), True

    async def status(self) -> JobStatus:
        asked = time.monotonic()
        while True:
            await self._pause()
            try:
                return await self._job.status()
            except BrokerError:
                if time.monotonic() - asked > _OUTAGE_SECONDS:
                    raise

    async def _pause(self) -> None:
        if self._is_first:
            self._is_first = False
            return
        waited, timeout = time.monotonic() - self._started, self._timeout
        if timeout is not None and waited >= timeout:
            raise WaitTimeout(f"Job {self._job.id} still runs after {timeout:g} s.")
        pause = min(0.02 + waited / 200, 0.5)
        await self._job._connection.link.pause(
            pause if timeout is None else min(pause, timeout - waited)
        )


def rows_in(lines: str, row: type[Model]) -> Iterator[Model]:
    return map(row.model_validate_json, lines.split("\n")[:-1])


def _raise_if_failed(status: JobStatus) -> None:
    if status.state == "cancelled":
        raise JobCancelled(status.error)
    if status.state == "failed":
        raise (UsageError if status.refused else JobFailed)(status.error)
