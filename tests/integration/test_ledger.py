"""The ledger on a real server, with the test in the place of the workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from harness.corpora import rows, write_jsonl
from harness.processes import until
from shardmill.broker.errors import JobFailed, JobNotFound, UsageError
from shardmill.broker.ledger.ledger import Ledger
from shardmill.broker.link import at_once
from shardmill.broker.messages import Records, Request, Stage, Summary, UnitId
from shardmill.client import Client, Encode, submitting
from shardmill.client.connection import Connection
from shardmill.tasks.runtime.attempt import Attempt
from shardmill.tasks.runtime.dispatch import work_on

REQUEST = Request(job="train-bpe", parameters={}, inputs=["/in"], output="/out")
NOW = datetime.now(UTC)
SUMMARY = Summary(output="/out", files=[], records=Records(), result={}, warnings=[])


@pytest.fixture
def ledger(broker):
    ledger = Ledger(broker.address)
    ledger.lease_seconds = 0.2
    return ledger


@pytest.fixture
def submit(ledger):
    return lambda request: at_once(submitting.submit(Connection(ledger.link), request))


@pytest.fixture
def take(broker):
    """Take the next Celery message off a queue, from its lists in the order that a worker would."""

    def take(queue="bpe"):
        for suffix in ["", *(f"\x06\x16{step}" for step in range(1, 10))]:
            if message := broker.redis.rpop(f"shardmill:{queue}{suffix}"):
                message = json.loads(message)
                assert message["content-type"] == "application/json"
                return UnitId(**json.loads(message["body"])[1])
        return None

    return take


@pytest.fixture
def sweep(ledger, broker):
    def sweep():
        time.sleep(0.25)
        broker.redis.delete("shardmill:sweeps")
        ledger.sweep("tests", {"bpe": 2})

    return sweep


@pytest.fixture
def start(ledger, take, submit):
    def start(*units, request=REQUEST, streams=()):
        job = submit(request)
        stages = [Stage(name=f"s{n}", queue="bpe", units=n, total=n) for n in units]
        assert ledger.complete_plan(
            ledger.claim(take("control.bpe")), NOW, stages, 5, streams=streams
        )
        return job

    return start


def test_a_stages_last_unit_opens_the_next_and_the_job_leaves_only_its_record(
    ledger, start, take, broker
):
    job = start(2, 1)
    first, second = ledger.claim(take()), ledger.claim(take())
    ledger.complete_step(second)
    assert take() is None
    ledger.complete_step(first)
    ledger.complete_job(ledger.claim(take()), NOW, SUMMARY)
    status = ledger.status(job)
    assert (status.state, status.summary) == ("done", SUMMARY)
    assert [stage.units_done for stage in status.stages] == [1, 2, 1]
    assert broker.redis.keys("shardmill:job:*") == [f"shardmill:job:{job}"]
    assert broker.redis.ttl(f"shardmill:job:{job}") > 0


def test_of_many_copies_of_a_message_one_gets_the_lease_and_counts_once(ledger, start, take):
    job = start(2)
    unit = take()
    with ThreadPoolExecutor(8) as threads:
        [lease] = filter(None, threads.map(ledger.claim, [unit] * 8))
    assert ledger.complete_step(lease)
    assert not ledger.complete_step(lease)
    assert ledger.claim(unit) is None
    assert ledger.status(job).stages[1].units_done == 1


def test_a_silent_workers_unit_goes_to_another_and_it_has_no_more_say(ledger, start, take, sweep):
    job = start(1)
    stale = ledger.claim(take())
    ledger.renew(stale, done=7)
    sweep()
    assert ledger.status(job).stages[1].done == 0
    fresh = ledger.claim(take())
    assert not ledger.renew(stale, done=8)
    assert not ledger.complete_step(stale)
    assert not ledger.fail(stale, JobFailed("late"))
    assert ledger.complete_step(fresh)


def test_a_renewed_lease_is_kept(ledger, start, take, sweep):
    job = start(1)
    lease = ledger.claim(take())
    ledger.lease_seconds = 60
    assert ledger.renew(lease, done=10**15)
    sweep()
    assert take() is None
    assert ledger.status(job).stages[1].done == 10**15


def test_a_lost_message_is_sent_again_and_a_waiting_one_is_not(ledger, start, take, sweep):
    start(2)
    sweep()
    lost, waiting = take(), take()
    assert take() is None
    ledger.complete_step(ledger.claim(waiting))
    sweep()
    assert (take(), take()) == (lost, None)


def test_a_lost_message_is_noticed_in_a_queue_that_never_empties(ledger, start, take, sweep):
    start(2)
    ledger.complete_step(ledger.claim(take()))
    lost = take()
    time.sleep(0.2)
    start(3, request=REQUEST.model_copy(update={"output": "/other"}))
    for _ in range(2):
        ledger.complete_step(ledger.claim(take()))
    sweep()
    assert lost in (take(), take())


def test_a_job_keeps_a_bounded_window_in_the_queue(ledger, start, take, broker):
    start(1000)
    for _ in range(40):
        assert sum(map(broker.redis.llen, broker.redis.keys("shardmill:bpe*"))) == 16
        ledger.claim(take())


def test_a_unit_that_kills_every_worker_fails_the_job(ledger, start, take, sweep):
    job = start(1)
    for _ in range(5):
        assert ledger.claim(take())
        sweep()
    status = ledger.status(job)
    assert status.state == "failed"
    assert "lost its worker 5 times" in status.error


def test_losses_at_a_place_are_told_to_the_next_worker_until_it_saves(ledger, start, take, sweep):
    start(1)
    for losses in range(6):
        lease = ledger.claim(take())
        assert (lease.is_repeat, lease.losses.get("3", 0)) == (losses > 0, losses)
        ledger.renew(lease, 0, at="3")
        sweep()
    ledger.forgive(ledger.claim(take()))
    sweep()
    assert ledger.claim(take()).losses == {"": 1}


def test_one_job_at_a_time_writes_to_a_folder(ledger, start, take, submit):
    job = start(1)
    assert submit(REQUEST) == job
    other = REQUEST.model_copy(update={"inputs": ["/else"]})
    with pytest.raises(UsageError, match=job):
        submit(other)

    replacing = other.model_copy(update={"overwrite": True})
    submit(replacing)
    ledger.fail(ledger.claim(take("control.bpe")), UsageError("No file matches."))
    assert submit(REQUEST) == job
    successor = start(1, request=replacing)
    assert submit(other) == successor != job


def test_fed_units_wait_for_their_feeder_which_helps_when_it_is_ahead(ledger, start, take):
    job = start(6, streams=[range(1, 5)])
    first, feeder, last = (ledger.claim(take()) for _ in range(3))
    assert [lease.unit.number for lease in (first, feeder, last)] == [0, 4, 5]
    assert take() is None
    assert not ledger.feed(feeder, 1, 1, ahead=2)
    assert not ledger.feed(feeder, 1, 1, ahead=2)
    own = ledger.feed(feeder, 1, 3, ahead=2)
    others = [ledger.claim(take()) for _ in range(3)]
    assert [lease and lease.unit.number for lease in [own, *others]] == [1, None, 2, 3]
    for lease in [first, feeder, last, own, *others[1:]]:
        ledger.complete_step(lease)
    assert ledger.status(job).state == "done"


def test_the_status_names_a_queue_without_workers(ledger, start, sweep):
    job = start(1)
    assert until(lambda: ledger.status(job).unserved_queue) == "bpe"
    sweep()
    assert ledger.status(job).unserved_queue is None


def test_a_broker_that_lost_its_data_says_so(ledger, start, broker):
    job = start(1)
    broker.redis.flushall()
    with pytest.raises(JobNotFound, match="submit the job again"):
        at_once(Connection(ledger.link).status(job))


def test_a_range_counts_the_lines_of_those_whose_units_stay_silent(
    broker, tokenizer, tmp_path, out
):
    source, ledger = write_jsonl(tmp_path / "a.jsonl", ["a" * 87] * 100), Ledger(broker.address)
    with Client(broker.address.url) as mill:
        job = mill.submit(Encode(tokenizer=tokenizer, shard_size=2000), source, output=out)
        for stage, number in [(0, 0), (1, 3), (1, 2)]:
            lease = ledger.claim(UnitId(job.id, stage, number))
            assert Attempt(ledger, lease).run(work_on) == "done"
    ids = [row["id"] for part in sorted(out.glob("part-*")) for row in rows(part)]
    assert ids == [f"{source}:{line}" for line in range(41, 81)]


def test_a_unit_costs_the_broker_few_calls(broker, tokenizer, tmp_path, out):
    corpus = write_jsonl(tmp_path / "a.jsonl", ["word " * 200] * 300)
    spec = Encode(tokenizer=tokenizer, format="megatron", shard_size=1000)
    with broker.worker("--queues", "bpe", "--concurrency", 1), Client(broker.address.url) as mill:
        started, job = time.monotonic(), mill.submit(spec, corpus, output=out)
        until(lambda: (out / "manifest.json").exists())
        calls = broker.redis.info("commandstats")
        units, beats = job.status().stages[1].units, 15 * (time.monotonic() - started) + 30
    assert calls["cmdstat_evalsha"]["calls"] < 2 * units + beats  # To claim, and to complete.
    assert calls["cmdstat_publish"]["calls"] < 2 * units + beats  # Of Celery's three events.
