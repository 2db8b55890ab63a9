"""The client: a connection to a cluster, or to a private one that it starts."""

import json
import logging
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, overload

from pydantic_core import to_jsonable_python

from shardmill.broker import extras
from shardmill.broker.address import Address
from shardmill.broker.errors import RecordFailed, UsageError
from shardmill.broker.jobs import Estimate, FailedRecord, Request
from shardmill.broker.questions import EstimateQuestion, Measurement, RunAnswer, RunQuestion
from shardmill.broker.settings import DeviceChoice
from shardmill.broker.specs import RecordSpec, RowSpec, RowT, Spec
from shardmill.client.connection import Connection
from shardmill.client.job import Job, rows_in
from shardmill.client.locations import Location, absolute, absolute_input

log = logging.getLogger(__name__)

#: The most that `run` sends through the broker.
MAX_RUN_BYTES = 16 << 20

_MOST_SAMPLING_SLOTS = 4

Inputs = Location | Iterable[Location]
InlineRecords = Iterable[str | bytes | Mapping[str, Any]] | bytes


class Client:
    def __init__(self, url: str | None = None) -> None:
        """Use the cluster whose broker is at `url`, or else at SHARDMILL_BROKER_URL."""
        self._connection = Connection(Address.resolve(url))

    @classmethod
    def local(cls, workers: int | None = None, *, device: DeviceChoice | None = None) -> Self:
        """Start a private cluster on this machine. It ends with the client, or with this process.

        `workers` is how many units run at once: by default the cores, as memory allows.
        Transformers get one process for each `device`: by default every GPU, or else the CPU.
        """
        if workers is not None and workers < 1:
            raise UsageError("A local cluster needs at least one worker.")
        extras.require("worker")
        from shardmill.workers.local import LocalCluster

        cluster = LocalCluster(workers, device)
        client = cls.__new__(cls)
        client._connection = Connection(Address(cluster.url), cluster)
        return client

    @overload
    def submit(
        self, spec: RowSpec[RowT], inputs: Inputs, *, output: Location, overwrite: bool = False
    ) -> Job[RowT]: ...
    @overload
    def submit(
        self, spec: Spec, inputs: Inputs, *, output: Location, overwrite: bool = False
    ) -> Job[Any]: ...
    def submit(
        self, spec: Spec, inputs: Inputs, *, output: Location, overwrite: bool = False
    ) -> Job[Any]:
        """Start a job on files, folders or globs, and return at once.

        If `output` holds the same job, this attaches to it while it runs, resumes it if it was
        stopped, and does nothing if it is finished. `overwrite` replaces another job's output.
        """
        request = _request(spec, inputs, absolute(output), overwrite)
        self._connection.prepare_for(spec)
        return Job(self._connection.ledger.submit(request), request, self._connection)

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
        return_errors: Literal[True],
    ) -> list[RowT | FailedRecord]: ...
    def run(
        self,
        spec: RecordSpec[Any],
        records: InlineRecords,
        *,
        timeout: float | None = None,
        return_errors: bool = False,
    ) -> list[Any]:
        """Run a record job without files, and return a row for each record, in order.

        `records` are texts, or mappings of fields, or the bytes of a file in `spec.input_format`.
        A failed record raises `RecordFailed`, or with `return_errors` stands in its place.
        """
        question = _run_question(spec, records)
        self._connection.prepare_for(spec)
        [answer] = self._connection.ask(spec.queue, [question], RunAnswer, timeout)
        for notice in answer.notices:
            log.info(notice)
        if answer.failures and not return_errors:
            raise RecordFailed(f"Record {answer.failures[0][1].id}: {answer.failures[0][1].error}")
        items: list[Any] = list(rows_in(answer.lines, spec.row))
        for failures_before, (rows_before, failure) in enumerate(answer.failures):
            items.insert(rows_before + failures_before, failure)
        return items

    def estimate(
        self, spec: RecordSpec[Any], inputs: Inputs, *, output: Location | None = None
    ) -> Estimate:
        """Run a small sample, and tell what the whole job would take. Nothing is written."""
        _check_is_record_job(spec)
        started = time.monotonic()
        request = _request(spec, inputs, absolute(output) if output else "", overwrite=False)
        self._connection.prepare_for(spec)
        slots = self._connection.slots_of(spec.queue)
        shares = min(slots, _MOST_SAMPLING_SLOTS)
        questions = [
            EstimateQuestion(request=request, share=n, shares=shares) for n in range(shares)
        ]
        parts = self._connection.ask(spec.queue, questions, Measurement)
        # Starting, planning and loading the model took as long as they will in the job.
        overhead = time.monotonic() - started - max(part.took_seconds for part in parts)
        rounds_per_shard = -(-parts[0].shards // slots) / parts[0].shards
        records = sum(part.records for part in parts)
        # The end of a --limit is known only to within a buffer, so the sample may reach past it.
        share = min((spec.limit or records) / records, 1) if records else 1
        return Estimate(
            records=round(share * records),
            failed=round(share * sum(part.failed for part in parts)),
            seconds=overhead + share * sum(part.work_seconds for part in parts) * rounds_per_shard,
            output_bytes=round(share * sum(part.output_bytes for part in parts)),
            sampled=sum(part.sampled for part in parts),
            slots=slots,
        )

    def close(self) -> None:
        """Disconnect. A cluster's jobs go on. A local client's stop, and can be resumed."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _request(spec: Spec, inputs: Inputs, output: str, overwrite: bool) -> Request:
    locations = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not locations:
        raise UsageError("A job needs at least one input: a file, a folder or a glob.")
    return Request(
        job=spec.job,
        parameters=spec.located(absolute).parameters,
        inputs=list(map(absolute_input, locations)),
        output=output,
        overwrite=overwrite,
    )


def _check_is_record_job(spec: Spec) -> None:
    if not isinstance(spec, RecordSpec):
        raise UsageError(f"{spec.job} gives no row for each record. Use `submit`.")


def _run_question(spec: RecordSpec[Any], records: InlineRecords) -> RunQuestion:
    _check_is_record_job(spec)
    if spec.format != "jsonl":
        raise UsageError(f"--format {spec.format} needs an output folder. Give files and -o.")
    if isinstance(records, str | Mapping):
        raise UsageError("Give a list of records, such as [record], and not one by itself.")
    parameters = spec.located(absolute).parameters
    if not isinstance(records, bytes) or spec.reads("audio"):
        each = [records] if isinstance(records, bytes) else records
        records = b"".join(_as_line(record, spec) for record in each)
        parameters.pop("encoding", None)
        parameters["input_format"] = "jsonl"
    if len(records) > MAX_RUN_BYTES:
        raise UsageError(
            f"Input without files is limited to {MAX_RUN_BYTES >> 20} MiB. Save it as a file."
        )
    return RunQuestion(job=spec.job, parameters=parameters, content=records)


def _as_line(record: str | bytes | Mapping[str, Any], spec: Spec) -> bytes:
    def as_json(value: object) -> object:
        is_audio = isinstance(value, bytes) and spec.reads("audio")
        return to_jsonable_python(value, bytes_mode="base64" if is_audio else "utf8")

    fields = {spec.text_fields[-1]: record} if isinstance(record, str | bytes) else dict(record)
    return json.dumps(fields, default=as_json).encode() + b"\n"
