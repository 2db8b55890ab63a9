"""The blocking client. It mirrors `AsyncClient`, which has the details."""

from typing import Any, Literal, Self, overload

from shardmill.broker.address import Address
from shardmill.broker.link import BlockingLink, at_once
from shardmill.broker.messages import Estimate, FailedRecord, JobStatus
from shardmill.broker.settings import DeviceChoice
from shardmill.broker.specs import RecordSpec, RowSpec, RowT, Spec
from shardmill.client.async_client import AsyncClient, Files, Inputs
from shardmill.client.connection import Connection
from shardmill.client.job import Job
from shardmill.client.locations import Location
from shardmill.client.records import InlineRecords


class Client:
    def __init__(self, url: str | None = None) -> None:
        """Use the cluster whose broker is at `url`, or else at SHARDMILL_BROKER_URL."""
        self._client = AsyncClient._over(Connection(BlockingLink(Address.resolve(url))))

    @classmethod
    def local(cls, workers: int | None = None, *, device: DeviceChoice | None = None) -> Self:
        """Start a private cluster on this machine, which ends with the client or this process."""
        client = cls.__new__(cls)
        client._client = AsyncClient._over(Connection.local(BlockingLink, workers, device))
        return client

    @overload
    def submit(
        self,
        spec: RowSpec[RowT],
        inputs: Inputs,
        *,
        output: Location,
        overwrite: bool = False,
        retry: bool = False,
        idempotency_key: str | None = None,
    ) -> Job[RowT]: ...
    @overload
    def submit(
        self,
        spec: Spec,
        inputs: Inputs,
        *,
        output: Location,
        overwrite: bool = False,
        retry: bool = False,
        idempotency_key: str | None = None,
    ) -> Job[Any]: ...
    def submit(
        self,
        spec: Spec,
        inputs: Inputs,
        *,
        output: Location,
        overwrite: bool = False,
        retry: bool = False,
        idempotency_key: str | None = None,
    ) -> Job[Any]:
        """Start, resume or attach to a job on files, folders or globs, or on mappings."""
        submitting = self._client.submit(
            spec,
            inputs,
            output=output,
            overwrite=overwrite,
            retry=retry,
            idempotency_key=idempotency_key,
        )
        return Job(at_once(submitting))

    @overload
    def run(
        self,
        spec: RecordSpec[RowT],
        records: InlineRecords,
        *,
        timeout: float | None = None,
        return_errors: Literal[False] = False,
    ) -> list[RowT]: ...
    @overload
    def run(
        self,
        spec: RecordSpec[RowT],
        records: InlineRecords,
        *,
        timeout: float | None = None,
        return_errors: bool,
    ) -> list[RowT | FailedRecord]: ...
    def run(
        self,
        spec: RecordSpec[Any],
        records: InlineRecords,
        *,
        timeout: float | None = None,
        return_errors: bool = False,
    ) -> list[Any]:
        """Run a record job without files, and return a row for each record, in order."""
        return at_once(
            self._client.run(spec, records, timeout=timeout, return_errors=return_errors)
        )

    def job(self, job_id: str) -> Job[Any]:
        """Pick up a job that any process has submitted."""
        return Job(at_once(self._client.job(job_id)))

    def jobs(self, latest: int = 50) -> list[JobStatus]:
        """Return all running jobs and the `latest` that have ended, the newest first."""
        return at_once(self._client.jobs(latest))

    def estimate(
        self, spec: RecordSpec[Any], inputs: Files, *, output: Location | None = None
    ) -> Estimate:
        """Run a small sample, and tell what the whole job would take. Nothing is written."""
        return at_once(self._client.estimate(spec, inputs, output=output))

    def close(self) -> None:
        """Disconnect. A cluster's jobs go on. A local client's stop, and can be resumed."""
        at_once(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
