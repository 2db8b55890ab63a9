"""Ties the work to Celery and the ledger: claim a unit, keep its lease, run it, report."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from secrets import token_hex
from typing import Any

from celery import Celery

from shardmill.broker.app import ANSWER, ASSIST, RUN_UNIT
from shardmill.broker.errors import BrokerError, JobFailed, Overloaded, ShardmillError
from shardmill.broker.inbox import Inbox
from shardmill.broker.jobs import FINISH, PLAN, Request, UnitId, control_stage
from shardmill.broker.ledger import Lease, Ledger
from shardmill.broker.team import Capacity, Member, SlotsTaken, TeamLost, capacities
from shardmill.tasks import spool, survey
from shardmill.tasks.answers import answer_all
from shardmill.tasks.documents import Manifest
from shardmill.tasks.failures import as_failure
from shardmill.tasks.finishing import finish_job, open_job, summary_of
from shardmill.tasks.folder import OutputFolder, work_file
from shardmill.tasks.heartbeat import heartbeat
from shardmill.tasks.kinds import kind_of
from shardmill.tasks.starting import start_job
from shardmill.tasks.teams import Alone, Team
from shardmill.tasks.turns import TURNS
from shardmill.tasks.unit import Job, Unit

log = logging.getLogger(__name__)

_FLOWER_SECONDS = 1
_ADVICE = " Once that is put right, run the job again to resume it."


def bind(app: Celery, ledger: Ledger) -> None:
    """Register the tasks."""
    inbox = Inbox(ledger)

    # Celery logs what a task `throws` without a traceback: the user gets the message.
    @app.task(name=RUN_UNIT, bind=True, shared=False, lazy=False, throws=(ShardmillError,))
    def run_unit(task: Any, job: str, stage: int, number: int) -> str:
        if not (lease := ledger.claim(UnitId(job, stage, number))):
            return "not needed"
        attempt, uuid, hostname = _Attempt(ledger, lease), task.request.id, task.request.hostname

        def show_in_flower() -> None:
            with suppress(Exception), app.events.default_dispatcher(hostname) as events:
                events.send("task-progress", uuid=uuid, result=attempt.describe())

        with heartbeat(show_in_flower, _FLOWER_SECONDS):
            return attempt.run(TURNS.taken(0))

    @app.task(name=ASSIST, shared=False, lazy=False)
    def assist(job: str, epoch: str) -> str:
        if not (place := ledger.join_team(job, epoch)):
            return "not needed"
        member = Member(ledger, job, epoch, *place)
        try:
            with heartbeat(member.beat):
                opened = _job_of(_request_of(ledger, job).output, job)
                kind_of(opened.plan.parsed_spec).assist(opened, member)
        except (TeamLost, BrokerError):
            return "left"
        except Exception as error:
            member.beat(str(as_failure(error, "A worker of the merge", _ADVICE)))
            return "failed"
        finally:
            member.leave()
        return "done"

    @app.task(name=ANSWER, shared=False, lazy=False)
    def answer(question: str) -> str:
        with TURNS.taken(0):
            if not (questions := inbox.take(question)):
                return "not needed"
            return "done" if answer_all(inbox, questions) else "failed"


class _LeaseLost(ShardmillError):
    """The job ended, or the unit went to another worker."""


class _Attempt:
    """One worker's try at one unit."""

    def __init__(self, ledger: Ledger, lease: Lease) -> None:
        self._ledger, self._lease = ledger, lease
        self._done, self._total, self._is_held = 0, 0, True

    def describe(self) -> str:
        return f"{self._done / self._total:.0%}" if self._total else "running"

    def run(self, turn: AbstractContextManager[None]) -> str:
        try:
            with heartbeat(self._renew), turn:
                self._work()
        except _LeaseLost:
            return "given up"
        except (SlotsTaken, Overloaded):  # The latter: a request's model is in the way of ours.
            self._ledger.postpone(self._lease)
            return "postponed"
        except BrokerError:
            raise  # The lease will end, and the unit will run again.
        except Exception as error:
            failure = as_failure(error, f"The {self._lease.stage.name} stage", _ADVICE)
            if self._ledger.fail(self._lease, failure):
                log.warning("Job %s failed: %s", self._lease.unit.job, failure)
            # Flower shows this, and the failure's own words may quote a record.
            raise JobFailed(f"Job {self._lease.unit.job} failed. Its status says why.") from None
        return "done"

    def progress(self, done: int) -> None:
        if not self._is_held:
            raise _LeaseLost
        self._done = done

    def notify(self, text: str) -> None:
        log.info(text)
        self._ledger.notify(self._lease.unit.job, text)

    def workers(self) -> list[Capacity]:
        return capacities(self._ledger, self._lease.stage.queue)

    @contextmanager
    def team(self, size: int, patience: float) -> Iterator[Team]:
        if size == 1:
            yield Alone()
            return
        epoch, pause, deadline = token_hex(6), 0.002, time.monotonic() + patience
        member = Member(self._ledger, self._lease.unit.job, epoch, 0, size)
        try:
            with heartbeat(member.beat):
                while (joined := self._ledger.call_team(self._lease, epoch, size)) != size:
                    if joined is None or time.monotonic() > deadline:
                        raise SlotsTaken
                    member.check()
                    if sum(worker.slots for worker in self.workers()) < size:
                        raise TeamLost
                    time.sleep(pause := min(2 * pause, 0.25))
                yield member
        except (SlotsTaken, TeamLost):
            self.confirm()  # The job may have ended.
            raise
        finally:
            member.leave()

    def _renew(self) -> None:
        self._is_held = self._ledger.renew(self._lease, self._done)

    def confirm(self) -> None:
        self._renew()
        self.progress(self._done)

    def _work(self) -> None:
        ledger, lease, job_id = self._ledger, self._lease, self._lease.unit.job
        request = _request_of(ledger, job_id)
        if lease.stage.name == PLAN:
            self._start(request)
        elif lease.stage.name == FINISH:
            started = ledger.status(job_id).started
            assert started
            manifest = finish_job(OutputFolder(request.output, job_id), started)
            ledger.complete_job(lease, started, summary_of(manifest, request.output))
        else:
            self._run_step(_job_of(request.output, job_id))

    def _start(self, request: Request) -> None:
        folder = OutputFolder(request.output, run=self._lease.unit.job)
        outcome = start_job(request, folder, self.confirm, self.notify)
        if isinstance(outcome, Manifest):
            summary = summary_of(outcome, request.output, already_finished=True)
            self._ledger.complete_job(self._lease, outcome.started, summary)
            return
        before = survey.stages_of(outcome)
        self._ledger.complete_plan(
            self._lease,
            outcome.started,
            stages=[*before, *outcome.stages, control_stage(FINISH, request.spec)],
            reading=len(before),
            streams=outcome.streams.values(),
        )

    def _run_step(self, job: Job) -> None:
        plan, folder = job.plan, job.folder
        stage, number = self._lease.stage.name, self._lease.unit.number
        is_reading = stage == plan.stages[0].name
        if is_reading or self._lease.stage.units == 1:
            self._total = plan.shards[number].size if is_reading else self._lease.stage.total
        is_streamed = is_reading and plan.shards[number].how == "stream"
        if is_streamed and number == plan.streams[plan.shards[number].file][-1]:
            self._feed(job, plan.shards[number].file)
        receipt = job.receipt(stage, number)
        is_done = receipt is not None
        if receipt is None:
            step = survey.run if stage in survey.STAGES else kind_of(plan.parsed_spec).run
            receipt = Unit(job, plan.parsed_spec, stage, number, self).run(step)
        if is_streamed:
            folder.remove([work_file(stage, number, "spool")])
        self._ledger.complete_step(
            self._lease,
            done=receipt.done,
            reused=is_done,
            records=receipt.records if is_reading else None,
            failure=receipt.first_failure,
            max_errors=plan.parsed_spec.max_errors,
        )

    def _feed(self, job: Job, file: int) -> None:
        numbers, ahead = job.plan.streams[file], spool.shards_ahead(job.plan, file)

        def hand_over(number: int) -> None:
            self.progress(0)
            through = min(number, numbers[-1] - 1)
            if lease := self._ledger.feed(self._lease, numbers[0], through, ahead):
                _Attempt(self._ledger, lease).run(nullcontext())  # Within this unit's turn.

        if file in job.index.bad_files:
            hand_over(numbers[-1])
        else:
            spool.split(file, job.plan, job.corpus, job.folder, hand_over)


@lru_cache(maxsize=8)
def _request_of(ledger: Ledger, job_id: str) -> Request:
    return ledger.request(job_id)


@lru_cache(maxsize=8)
def _job_of(output: str, job_id: str) -> Job:
    return open_job(OutputFolder(output, run=job_id))
