"""The account of every job's units, in Redis. Celery may lose or repeat a message; this may not.

Each change is one script in `lua/`, whose prelude describes a unit's states. All times are the
server's, so no worker's clock matters. This is the workers' side.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from secrets import token_hex
from typing import Any

from shardmill.broker.address import Address
from shardmill.broker.errors import BrokerError, ShardmillError, UsageError
from shardmill.broker.ledger.status import SILENCE_SECONDS, Capacity, Holder, read_overview
from shardmill.broker.link import BlockingLink
from shardmill.broker.messages import JobStatus, Records, Stage, Summary, UnitId
from shardmill.broker.queues import KEY_PREFIX
from shardmill.broker.settings import Settings
from shardmill.broker.wording import printable

#: How often workers look for lost work, and say which queues they serve.
SWEEP_SECONDS = 1

_OUTAGE_LEASES = 3  # For so many, a unit waits for the broker rather than drop its work.


@dataclass(frozen=True)
class Lease:
    unit: UnitId
    stage: Stage
    holder: str
    #: Whether the unit has been leased before, so that a worker may still be at it.
    is_repeat: bool
    #: How often it has lost its worker, by where that said it was.
    losses: Mapping[str, int]


class Ledger:
    def __init__(self, address: Address) -> None:
        self.address, self.link = address, BlockingLink(address)
        self.redis = self.link.redis
        settings = Settings.load()
        self.lease_seconds, self.retry_seconds = settings.lease_seconds, settings.retry_seconds
        self._asked_for_heartbeat = "", 0.0

    def close(self) -> None:
        self.redis.close()

    def ping(self) -> None:
        with self.address.translating_errors():
            self.redis.ping()

    def check_rights(self) -> None:
        """Raise if the broker's user may not run our scripts, or use Celery's channels."""
        self.request("")
        with self.address.translating_errors():
            self.redis.publish(f"{KEY_PREFIX}check", "")

    def request(self, job_id: str) -> str | None:
        """Return a job's request as any version has stored it, or None if the job is not known."""
        stored: str | None = self._run("look_up", job_id)[1]
        return stored

    def status(self, job_id: str) -> JobStatus | None:
        return next(iter(read_overview(self._run("read", "", ids=[job_id])).jobs), None)

    def workers(self, queue: str) -> list[Capacity]:
        return read_overview(self._run("read", "", ids=[])).workers_of(queue)

    def claim(
        self, unit: UnitId, task: str = "", worker: str = "", *, by_message: bool = True
    ) -> Lease | None:
        """Lease a unit, unless it is done or another worker has it."""
        holder = " ".join(Holder(token_hex(8), task, worker))
        arguments = {"stage": unit.stage, "number": unit.number, "holder": holder}
        found = self._run(
            "claim", unit.job, lease=self.lease_ms, by_message=by_message, **arguments
        )
        if not found:
            return None
        stage, claims, losses = found
        return Lease(unit, Stage.model_validate_json(stage), holder, claims > 1, json.loads(losses))

    def renew(self, lease: Lease, done: int, at: str = "") -> int:
        """Extend a lease. Return how many units of its job are running, or 0 if it is lost."""
        return self._run_as_holder("renew", lease, done=done, at=at, lease=self.lease_ms) or 0

    def holds(self, lease: Lease) -> bool:
        """Return whether a lease is held, as `holds_lease` in the scripts' prelude does.

        Each file's commit asks, and a script would cost the broker twice as much. Around a failover
        the answer may be stale, as any can be that a primary gives which has been replaced.
        """
        job_id, _, number = lease.unit

        def holder() -> object:
            with self.address.translating_errors():
                return self.redis.hget(f"{KEY_PREFIX}job:{job_id}:units", f"holder:{number}")

        return bool(self._patiently(holder) == lease.holder)

    def extend(self, lease: Lease) -> None:
        """Renew a lease on behalf of its holder."""
        job_id, stage, number = lease.unit
        unit = {"stage": stage, "number": number, "holder": lease.holder}
        self._run("extend", job_id, lease=self.lease_ms, **unit)

    def feed(self, lease: Lease, first: int, through: int, ahead: int) -> Lease | None:
        """Queue the units that this one has made ready. If `ahead` units wait, lease one."""
        number = self._run_as_holder("feed", lease, first=first, through=through, ahead=ahead)
        if not number:
            return None
        _, task, worker = Holder.parse(lease.holder)
        return self.claim(lease.unit._replace(number=int(number)), task, worker, by_message=False)

    def note_lines(
        self, lease: Lease, ranges: range, shard: int, lines: int | None
    ) -> tuple[int, int] | None:
        """Add up the lines of a file's ranges: see `lua/lines.lua`."""
        bounds = {"first": ranges.start, "stop": ranges.stop}
        found = self._run_as_holder("lines", lease, shard=shard, lines=lines, **bounds)
        return found and (found[0], found[1])

    def upstream(self, job_id: str, folders: Iterable[str]) -> tuple[str, str] | None:
        """Return the id and the state of an earlier job that has yet to finish one of these."""
        found = self._run("upstream", job_id, folders=list(folders))
        return found and (found[0], found[1])

    def complete_plan(
        self,
        lease: Lease,
        started: datetime,
        stages: Sequence[Stage],
        priority: int,
        reading: int = 0,
        streams: Iterable[range] = (),
    ) -> bool:
        """Complete the plan unit, and add the job's stages.

        `stages[reading]` reads the corpus. In each range of `streams`, the last unit feeds the
        others.
        """
        place = reading + 1
        fields = {
            "stages": json.dumps([stage.model_dump() for stage in (lease.stage, *stages)]),
            "planned": str(started),
            "reading": place,
            "priority": priority,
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
        totals: object = None,
        failure: str | None = None,
        max_errors: int | None = None,
    ) -> bool:
        """Complete a unit.

        One that read a shard gives its `records`, and too many failures end the job. `totals` are
        its rows' sums by their fields.
        """
        account = {"records": records.model_dump(), "totals": totals or {}} if records else {}
        return self._complete(
            lease, done=done, reused=reused, failure=failure, max_errors=max_errors, **account
        )

    def complete_early(self, lease: Lease) -> None:
        """Go on to the job's last stage, since all before it is done."""
        self._run_as_holder("skip", lease)

    def complete_job(self, lease: Lease, started: datetime, summary: Summary) -> bool:
        fields = {"planned": str(started), "summary": summary.model_dump_json()}
        return self._complete(lease, fields=fields)

    def call_team(self, lease: Lease, epoch: str, size: int) -> int | None:
        """Call a team. Return how many members have joined, or None if another unit is calling."""
        joined: int | None = self._run_as_holder(
            "call", lease, epoch=epoch, size=size, lease=self.lease_ms
        )
        return joined

    def join_team(self, job_id: str, epoch: str) -> tuple[int, int] | None:
        """Join a team.

        Return this member's rank and the team's size, or None if it is not needed.
        """
        place: tuple[int, int] | None = self._run("join", job_id, epoch=epoch, lease=self.lease_ms)
        return place

    def postpone(self, lease: Lease, fault: str | None = None) -> bool:
        """Have the unit run again later. Return False if its faults have lasted too long."""
        patience, pause = round(self.retry_seconds * 1000), self.lease_ms // 2
        text = fault and printable(fault)
        return bool(
            self._run_as_holder("postpone", lease, fault=text, patience=patience, pause=pause)
        )

    def forgive(self, lease: Lease) -> None:
        self._run_as_holder("forgive", lease)

    def is_heartbeat_due(self, job_id: str) -> bool:
        """Return whether it is the caller's turn. One that has just asked does not ask again."""
        (last_job, asked), now = self._asked_for_heartbeat, time.monotonic()
        if last_job == job_id and now - asked < self.lease_seconds / 20:
            return False
        self._asked_for_heartbeat = job_id, now
        return bool(self._run("heartbeat_due", job_id, every=self.lease_ms // 10))

    def fail(self, lease: Lease, error: ShardmillError) -> bool:
        """Fail the unit, and with it the job."""
        refused = isinstance(error, UsageError)
        return bool(
            self._run_as_holder("fail", lease, error=printable(str(error)), refused=refused)
        )

    def notify(self, job_id: str, text: str) -> None:
        self._run("notify", job_id, text=printable(text))

    def sweep(self, worker: str, slots: Mapping[str, int]) -> None:
        """Announce a worker's slots and memory. Re-send lost units, unless another just did."""
        fields = [f"{queue} {count} {worker}" for queue, count in slots.items()]
        every = SWEEP_SECONDS * 1000
        for job_id in self._run("hear", "", fields=fields, every=every, silence=SILENCE_SECONDS):
            self._run("sweep", job_id, grace=self.lease_ms // 2)

    @property
    def lease_ms(self) -> int:
        return round(self.lease_seconds * 1000)

    def _complete(self, lease: Lease, **arguments: object) -> bool:
        defaults = {"done": 1, "fields": {}, "skips": {}}
        return bool(self._run_as_holder("complete", lease, **defaults | arguments))

    def _run_as_holder(self, script: str, held: Lease, /, **arguments: object) -> Any:
        job_id, stage, number = held.unit
        arguments |= {"stage": stage, "number": number, "holder": held.holder}
        return self._patiently(partial(self._run, script, job_id, **arguments))

    def _patiently(self, call: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + _OUTAGE_LEASES * self.lease_seconds
        while True:
            try:
                return call()
            except BrokerError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def _run(self, script: str, job_id: str, /, **arguments: object) -> Any:
        return self.link.run(f"ledger/{script}", job_id, **arguments)
