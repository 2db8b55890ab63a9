"""Ties the work to Celery and the ledger: claim a unit, keep its lease, run it, report."""

import logging
import socket
from contextlib import suppress
from functools import lru_cache
from threading import Event, Thread
from types import TracebackType
from typing import Self

from shardmill.broker.app import RUN_UNIT
from shardmill.broker.errors import BrokerError, JobFailed, ShardmillError
from shardmill.broker.jobs import FINISH, PLAN, Request, UnitId
from shardmill.broker.ledger import Lease, Ledger
from shardmill.broker.specs import SPECS
from shardmill.tasks import folder as names
from shardmill.tasks.documents import Manifest, Plan, Receipt
from shardmill.tasks.finishing import finish_job, summary_of
from shardmill.tasks.folder import OutputFolder, work_file
from shardmill.tasks.kinds import kind_of
from shardmill.tasks.planning import plan_job
from shardmill.tasks.unit import Unit

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.25  # Far more often than a lease needs: it also carries the progress.


def bind(ledger: Ledger) -> None:
    """Register the task with the ledger's Celery app."""

    @ledger.app.task(name=RUN_UNIT, shared=False)
    def run_unit(job: str, stage: int, number: int) -> str:
        lease = ledger.claim(UnitId(job, stage, number))
        if lease is None:
            return "not needed"
        try:
            with _Heartbeat(ledger, lease) as heartbeat:
                _run(ledger, lease, heartbeat)
        except _LeaseLost:
            return "given up"
        except BrokerError:
            raise  # The lease will end, and the unit will run again.
        except Exception as error:
            failure = _as_failure(error, lease)
            ledger.fail(lease, failure)
            raise failure from error
        return "done"


def _run(ledger: Ledger, lease: Lease, heartbeat: "_Heartbeat") -> None:
    job_id, _, number = lease.unit
    request = _request_of(ledger, job_id)
    folder = OutputFolder(request.output, run=job_id)
    if lease.stage == PLAN:
        outcome = plan_job(request, folder)
        if isinstance(outcome, Manifest):
            summary = summary_of(outcome, request.output, already_finished=True)
            ledger.complete(lease, summary=summary)
        else:
            ledger.complete(lease, stages=[*outcome.stages, FINISH])
    elif lease.stage == FINISH:
        ledger.complete(lease, summary=summary_of(finish_job(folder), request.output))
    elif folder.has(receipt := work_file(lease.stage.name, number, "done")):
        ledger.complete(lease, done=folder.load(receipt, Receipt).done, reused=True)
    else:
        plan = _plan_of(request.output, job_id)
        spec = SPECS[plan.job].model_validate(plan.spec)
        unit = Unit(spec, plan, folder, lease.stage.name, number, heartbeat)
        ledger.complete(lease, done=unit.run(kind_of(plan.job).steps[unit.stage]).done)


@lru_cache(maxsize=8)
def _request_of(ledger: Ledger, job_id: str) -> Request:
    return ledger.request(job_id)


@lru_cache(maxsize=8)
def _plan_of(output: str, job_id: str) -> Plan:
    folder = OutputFolder(output, run=job_id)
    folder.check_owner()
    return folder.load(names.PLAN, Plan)


def _as_failure(error: Exception, lease: Lease) -> ShardmillError:
    if isinstance(error, ShardmillError):
        return error
    if isinstance(error, MemoryError):
        cause = "it ran out of memory"
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
    return JobFailed(
        f"The {lease.stage.name} stage failed on {socket.gethostname()} ({cause}). "
        "Once that is put right, run the job again to resume it."
    )


class _LeaseLost(Exception):
    """The job ended, or the unit went to another worker."""


class _Heartbeat:
    """Renews a lease from a thread for as long as its unit runs."""

    def __init__(self, ledger: Ledger, lease: Lease) -> None:
        self._ledger, self._lease = ledger, lease
        self._done, self._is_held = 0, True
        self._stop = Event()
        self._thread = Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._stop.set()
        self._thread.join()

    def progress(self, done: int) -> None:
        if not self._is_held:
            raise _LeaseLost
        self._done = done

    def notify(self, text: str) -> None:
        log.warning(text)
        self._ledger.notify(self._lease.unit.job, text)

    def _beat(self) -> None:
        while self._is_held and not self._stop.wait(_HEARTBEAT_SECONDS):
            with suppress(BrokerError):
                self._is_held = self._ledger.renew(self._lease, self._done)
