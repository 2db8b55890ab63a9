"""The account of every job's units, in Redis. Celery may lose or repeat a message; this may not.

Each change is one script in `lua/`, whose prelude describes a unit's states. All times are the
server's, so no worker's clock matters.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from secrets import token_hex
from typing import Any

from shardmill.broker import app
from shardmill.broker.address import Address
from shardmill.broker.errors import JobNotFound, ShardmillError, UsageError
from shardmill.broker.jobs import PLAN, JobStatus, Request, Stage, Summary, UnitId
from shardmill.broker.queues import KEY_PREFIX
from shardmill.broker.settings import Settings
from shardmill.broker.status import read_status

#: How often workers look for lost work, and say which queues they serve.
SWEEP_SECONDS = 1

_RUNNING, _OUTPUTS, _SERVED, _HEARD, _SWEPT = (
    KEY_PREFIX + name for name in ("running", "outputs", "served", "heard", "swept")
)


@dataclass(frozen=True)
class Lease:
    unit: UnitId
    stage: Stage
    holder: str


class Ledger:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.app = app.create_app(address)
        self.lease_seconds = Settings.load().lease_seconds
        self._redis = address.connect()

    def close(self) -> None:
        self.app.close()
        self._redis.close()

    def ping(self) -> None:
        with self.address.translating_errors():
            self._redis.ping()

    def submit(self, request: Request) -> str:
        """Start a job and return its id. If the same job is running, return that one's."""
        job_id = token_hex(6)
        arguments = {"job": request.job, "output": request.output, "stages": _as_json([PLAN])}
        while True:
            running: str = self._run(
                "submit", job_id, request=request.model_dump_json(), **arguments
            )
            same = request.model_copy(update={"overwrite": False})
            if self.request(running).model_copy(update={"overwrite": False}) == same:
                return running
            if not request.overwrite:
                raise UsageError(
                    f"Another job, {running}, is writing to {request.output}. "
                    "Choose another output folder, or replace that job with --overwrite."
                )
            self._run("fail", running, error=f"Job {job_id} replaced this one, with --overwrite.")

    def request(self, job_id: str) -> Request:
        with self.address.translating_errors():
            stored: Any = self._redis.hget(_key_of(job_id), "request")
        if stored is None:
            raise self._not_found(job_id)
        return Request.model_validate_json(stored)

    def status(self, job_id: str) -> JobStatus:
        with self.address.translating_errors(), self._redis.pipeline() as pipeline:
            pipeline.hgetall(_key_of(job_id))
            pipeline.hgetall(_HEARD)
            pipeline.time()
            job, heard, clock = pipeline.execute()
        if not job:
            raise self._not_found(job_id)
        now = clock[0] + clock[1] / 1e6
        served = {queue for queue, when in heard.items() if now - int(when) < 5 * SWEEP_SECONDS}
        return read_status(job_id, job, served, now)

    def claim(self, unit: UnitId) -> Lease | None:
        """Lease a unit, unless it is done or another worker has it."""
        holder = token_hex(8)
        stage = self._run(
            "claim", unit.job, stage=unit.stage, number=unit.number, holder=holder, lease=self._ms
        )
        return Lease(unit, Stage.model_validate_json(stage), holder) if stage else None

    def renew(self, lease: Lease, done: int) -> bool:
        return self._run_as_holder("renew", lease, done=done, lease=self._ms)

    def complete(
        self,
        lease: Lease,
        *,
        done: int = 1,
        reused: bool = False,
        stages: Sequence[Stage] = (),
        summary: Summary | None = None,
    ) -> bool:
        """The plan's unit gives the `stages` that follow, and a job's last unit its `summary`."""
        fields = {"stages": _as_json([PLAN, *stages])} if stages else {}
        if summary:
            fields["summary"] = summary.model_dump_json()
        return self._run_as_holder("complete", lease, done=done, reused=reused, fields=fields)

    def fail(self, lease: Lease, error: ShardmillError) -> bool:
        """Fail the unit, and with it the job."""
        refused = isinstance(error, UsageError)
        return self._run_as_holder("fail", lease, error=_printable(str(error)), refused=refused)

    def notify(self, job_id: str, text: str) -> None:
        self._run("notify", job_id, text=_printable(text))

    def sweep(self, queues: Iterable[str]) -> None:
        """Announce a worker of these queues, and re-send lost units unless another just did."""
        with self.address.translating_errors():
            clock: Any = self._redis.time()
            self._redis.hset(_HEARD, mapping=dict.fromkeys(queues, clock[0]))
            is_our_turn = self._redis.set(_SWEPT, 1, nx=True, px=SWEEP_SECONDS * 900)
            running: Any = self._redis.smembers(_RUNNING) if is_our_turn else ()
        for job_id in running:
            self._run("sweep", job_id, grace=self._ms // 2, prefix=KEY_PREFIX)

    @property
    def _ms(self) -> int:
        return round(self.lease_seconds * 1000)

    def _run_as_holder(self, script: str, held: Lease, /, **arguments: object) -> bool:
        job_id, stage, number = held.unit
        return bool(
            self._run(script, job_id, stage=stage, number=number, holder=held.holder, **arguments)
        )

    def _run(self, script: str, job_id: str, /, **arguments: object) -> Any:
        """Run a script and send the units that it queued. If we die between, a sweep sends them."""
        job = _key_of(job_id)
        keys = [job, f"{job}:queued", f"{job}:leases", f"{job}:units", _RUNNING, _OUTPUTS, _SERVED]
        with self.address.translating_errors():
            call = self._redis.register_script(_source_of(script))
            value, queued = call(keys, [job_id, json.dumps(arguments)])
            for stage, number, queue, name in queued:
                app.send(self.app, UnitId(job_id, stage, number), queue=queue, name=name)
        return value

    def _not_found(self, job_id: str) -> JobNotFound:
        return JobNotFound(
            f"The broker at {self.address} does not know job {job_id}. "
            "If it lost its data, submit the job again to resume it."
        )


def _key_of(job_id: str) -> str:
    return f"{KEY_PREFIX}job:{job_id}"


def _as_json(stages: Iterable[Stage]) -> str:
    return json.dumps([stage.model_dump() for stage in stages])


def _printable(text: str) -> str:
    """A file's name need not be Unicode, but what Redis is told must be."""
    return text.encode(errors="backslashreplace").decode()


@cache
def _source_of(script: str) -> str:
    folder = files("shardmill.broker") / "lua"
    return "".join((folder / f"{name}.lua").read_text("utf-8") for name in ("prelude", script))
