"""The account of every job's units, in Redis. Celery may lose or repeat a message; this may not.

Each change is one script in `lua/`, whose prelude describes a unit's states. All times are the
server's, so no worker's clock matters.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.resources import files
from secrets import token_hex
from typing import Any

from shardmill.broker import app
from shardmill.broker.address import Address
from shardmill.broker.errors import JobNotFound, ShardmillError, UsageError
from shardmill.broker.jobs import (
    PLAN,
    JobStatus,
    Records,
    Request,
    Stage,
    Summary,
    UnitId,
    control_stage,
)
from shardmill.broker.queues import KEY_PREFIX
from shardmill.broker.settings import Settings
from shardmill.broker.status import read_status
from shardmill.broker.wording import printable

#: How often workers look for lost work, and say which queues they serve.
SWEEP_SECONDS = 1
_SILENCE_SECONDS = 5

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
        self.redis = address.connect()

    def close(self) -> None:
        self.app.close()
        self.redis.close()

    def ping(self) -> None:
        with self.address.translating_errors():
            self.redis.ping()

    def submit(self, request: Request) -> str:
        """Start a job and return its id. If the same job is running, return that one's."""
        job_id, running = token_hex(6), None
        stages = _as_json([control_stage(PLAN, request.spec)])
        arguments = {"job": request.job, "output": request.output, "stages": stages}
        while True:
            running = self._run(
                "submit", job_id, request=request.model_dump_json(), replacing=running, **arguments
            )
            same = request.model_copy(update={"overwrite": False})
            if self.request(running).model_copy(update={"overwrite": False}) == same:
                return str(running)
            if not request.overwrite:
                raise UsageError(
                    f"Another job, {running}, is writing to {request.output}. "
                    "Choose another output folder, or replace that job with --overwrite."
                )

    def request(self, job_id: str) -> Request:
        with self.address.translating_errors():
            stored: Any = self.redis.hget(_key_of(job_id), "request")
        if stored is None:
            raise self._not_found(job_id)
        return Request.model_validate_json(stored)

    def status(self, job_id: str) -> JobStatus:
        with self.address.translating_errors(), self.redis.pipeline() as pipeline:
            pipeline.hgetall(_key_of(job_id))
            pipeline.hgetall(_HEARD)
            pipeline.time()
            job, heard, clock = pipeline.execute()
        if not job:
            raise self._not_found(job_id)
        now = clock[0] + clock[1] / 1e6
        return read_status(job_id, job, _slots_in(heard, now), now)

    def slots(self) -> Mapping[str, int]:
        """For each queue that live workers serve, how many units they can run at once."""
        with self.address.translating_errors():
            heard: Any = self.redis.hgetall(_HEARD)
            clock: Any = self.redis.time()
        return _slots_in(heard, clock[0])

    def claim(self, unit: UnitId, *, by_message: bool = True) -> Lease | None:
        """Lease a unit, unless it is done or another worker has it."""
        holder = token_hex(8)
        arguments = {"stage": unit.stage, "number": unit.number, "holder": holder}
        stage = self._run(
            "claim", unit.job, lease=self.lease_ms, by_message=by_message, **arguments
        )
        return Lease(unit, Stage.model_validate_json(stage), holder) if stage else None

    def renew(self, lease: Lease, done: int) -> bool:
        return bool(self._run_as_holder("renew", lease, done=done, lease=self.lease_ms))

    def feed(self, lease: Lease, first: int, through: int, ahead: int) -> Lease | None:
        """Queue the units that this one has made ready. If `ahead` wait, lease one to run now."""
        number = self._run_as_holder("feed", lease, first=first, through=through, ahead=ahead)
        return number and self.claim(lease.unit._replace(number=int(number)), by_message=False)

    def complete_plan(
        self,
        lease: Lease,
        started: datetime,
        stages: Sequence[Stage],
        reading: int = 0,
        streams: Iterable[range] = (),
    ) -> bool:
        """`stages[reading]` reads the corpus. In each of `streams`, the last unit feeds all."""
        place = reading + 1
        fields = {
            "stages": _as_json([lease.stage, *stages]),
            "planned": str(started),
            "reading": place,
        }
        skips = {f"skip:{place}:{numbers[0]}": numbers[-1] for numbers in streams}
        return self._complete(lease, fields=fields, skips=skips)

    def complete_step(
        self,
        lease: Lease,
        *,
        done: int = 1,
        reused: bool = False,
        records: Records | None = None,
        failure: str | None = None,
        max_errors: int | None = None,
    ) -> bool:
        """A unit that read a shard gives its `records`. Too many failed ones fail the job."""
        account = {"records": records.model_dump()} if records else {}
        return self._complete(
            lease, done=done, reused=reused, failure=failure, max_errors=max_errors, **account
        )

    def complete_job(self, lease: Lease, started: datetime, summary: Summary) -> bool:
        fields = {"planned": str(started), "summary": summary.model_dump_json()}
        return self._complete(lease, fields=fields)

    def fail(self, lease: Lease, error: ShardmillError) -> bool:
        """Fail the unit, and with it the job."""
        refused = isinstance(error, UsageError)
        return bool(
            self._run_as_holder("fail", lease, error=printable(str(error)), refused=refused)
        )

    def notify(self, job_id: str, text: str) -> None:
        self._run("notify", job_id, text=printable(text))

    def sweep(self, worker: str, slots: Mapping[str, int]) -> None:
        """Announce a worker's slots by queue, and re-send lost units unless another just did."""
        with self.address.translating_errors():
            clock: Any = self.redis.time()
            fields = {f"{queue} {count} {worker}": clock[0] for queue, count in slots.items()}
            self.redis.hset(_HEARD, mapping=fields)  # type: ignore[arg-type]
            if not self.redis.set(_SWEPT, 1, nx=True, px=SWEEP_SECONDS * 900):
                return
            heard: Any = self.redis.hgetall(_HEARD)
            if silent := [
                f for f, when in heard.items() if clock[0] - int(when) > _SILENCE_SECONDS
            ]:
                self.redis.hdel(_HEARD, *silent)
            running: Any = self.redis.smembers(_RUNNING)
        for job_id in running:
            self._run("sweep", job_id, grace=self.lease_ms // 2, prefix=KEY_PREFIX)

    @property
    def lease_ms(self) -> int:
        return round(self.lease_seconds * 1000)

    def _complete(self, lease: Lease, **arguments: object) -> bool:
        defaults = {"done": 1, "fields": {}, "skips": {}}
        return bool(self._run_as_holder("complete", lease, **defaults | arguments))

    def _run_as_holder(self, script: str, held: Lease, /, **arguments: object) -> Any:
        job_id, stage, number = held.unit
        return self._run(
            script, job_id, stage=stage, number=number, holder=held.holder, **arguments
        )

    def _run(self, script: str, job_id: str, /, **arguments: object) -> Any:
        """Run a script and send the units that it queued. If we die between, a sweep sends them."""
        job = _key_of(job_id)
        keys = [job, f"{job}:queued", f"{job}:leases", f"{job}:units", _RUNNING, _OUTPUTS, _SERVED]
        with self.address.translating_errors():
            call = self.redis.register_script(_source_of(script))
            value, queued = call(keys, [job_id, json.dumps(arguments)])
            for stage, number, queue, name in queued:
                unit = UnitId(job_id, stage, number)
                app.send(self.app, app.RUN_UNIT, unit._asdict(), queue=queue, name=name)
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


def _slots_in(heard: Mapping[str, str], now: float) -> Counter[str]:
    slots: Counter[str] = Counter()
    for field, when in heard.items():
        if now - int(when) < _SILENCE_SECONDS:
            queue, count, _ = field.split(" ", 2)
            slots[queue] += int(count)
    return slots


@cache
def _source_of(script: str) -> str:
    folder = files("shardmill.broker") / "lua"
    return "".join((folder / f"{name}.lua").read_text("utf-8") for name in ("prelude", script))
