"""Kill a local command or its processes, and expect the undisturbed result."""

import fcntl
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness import corpora
from harness.corpora import result_of
from harness.processes import family_of, is_alive, kill, shardmill, slots_of, started, until
from shardmill.client import Client, TrainBpe

OPTIONS = ["--vocab-size", 8000, "--shard-size", "60kB"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return corpora.write_jsonl(tmp_path_factory.mktemp("long") / "a.jsonl", corpora.texts(6000))


@pytest.fixture(scope="module")
def undisturbed(mill, corpus):
    mill.submit(TrainBpe(vocab_size=8000), corpus, output=corpus.with_name("out")).wait(120)
    return result_of(corpus.with_name("out"))


def reach(out, stage="count"):
    until(lambda: len(list(out.glob(f"_work/{stage}-*.done"))) >= 3)


@contextmanager
def local_job(corpus, out, stage="count", shard_size="60kB", **options):
    arguments = ["train-bpe", corpus, "-o", out, "--workers", 2, *OPTIONS[:-1], shard_size]
    with started(*arguments, stderr=subprocess.PIPE, **options) as command:
        reach(out, stage)
        yield command


def worker_of(command):
    [worker] = [child for child in command.children() if child.children()]
    return worker


def test_a_refused_command_leaves_nothing_of_the_worker_that_it_started_early(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))  # The refusal has to wait.
    with started("train-bpe", "--nope", env={"TMPDIR": str(scratch)}, stderr=writing) as command:
        os.close(writing)
        until(lambda: len(command.children()) == 3)  # The guard, the sweeper and the worker.
        children = command.children()
        with os.fdopen(reading, "rb") as said:
            assert b"No such option" in said.read()
        assert command.wait() == 2
        until(lambda: not any(map(is_alive, children)), seconds=10)
    assert not list(scratch.iterdir())


def test_a_killed_command_whose_streams_were_closed_leaves_nothing(corpus, out):
    with local_job(corpus, out, preexec_fn=lambda: os.closerange(0, 3)) as command:
        family = family_of(command)
        command.kill()
        try:
            until(lambda: not any(map(is_alive, family)), seconds=10)
        finally:
            kill(family)


@pytest.mark.parametrize(
    ("how", "stage"), [("SIGKILL", "count"), ("SIGKILL", "reduce"), ("SIGINT", "count")]
)
def test_a_stopped_command_leaves_nothing_and_resumes(
    corpus, out, undisturbed, how, stage, tmp_path_factory
):
    scratch = tmp_path_factory.mktemp("t")
    with local_job(corpus, out, stage, env={"TMPDIR": str(scratch)}) as command:
        family = family_of(command)
        assert len(family) >= 8
        command.send_signal(getattr(signal, how))
        said = command.communicate()[1]
        until(lambda: not any(map(is_alive, family)), seconds=10)
    assert not list(scratch.iterdir())
    assert not (out / "manifest.json").exists()
    if how == "SIGINT":
        assert command.returncode == 130
        assert "again to resume" in said
        assert "Traceback" not in said

    committed = len(list(out.glob(f"_work/{stage}-*.done")))
    run = shardmill("train-bpe", corpus, "-o", out, *OPTIONS)
    assert run.returncode == 0, run.stderr
    assert re.search(f"{stage}: .* {committed} of .* units resumed", run.stderr)
    assert result_of(out) == undisturbed


@pytest.mark.parametrize("victims", ["slots", "pools"])
def test_a_local_job_outlives_its_workers(corpus, out, undisturbed, victims):
    with local_job(corpus, out) as command:
        worker = worker_of(command)
        kill(slots_of(worker) if victims == "slots" else worker.children(recursive=True))
        assert not (out / "manifest.json").exists()
        family = family_of(command)
        assert command.wait() == 0
        until(lambda: not any(map(is_alive, family)), seconds=10)
    assert result_of(out) == undisturbed


def test_a_local_job_does_not_hang_when_its_supervisor_is_killed(corpus, out):
    with local_job(corpus, out) as command:
        worker_of(command).kill()
        assert "Run the job again to resume it" in command.communicate()[1]
        assert command.returncode == 1


@pytest.mark.parametrize("last_file", ["_work/merge-0.done", "vocab.json", "manifest.json"])
def test_a_job_killed_near_its_end_resumes(broker, corpus, out, undisturbed, last_file):
    spec = TrainBpe(vocab_size=8000)
    with Client(broker.address.url) as mill:
        with broker.worker() as worker:
            mill.submit(spec, corpus, output=out)
            until((out / "_work/reduce-0.done").exists)
            family = family_of(worker)
            while not (out / last_file).exists() and not (out / "manifest.json").exists():
                pass
            kill(family)
        broker.redis.flushall()
        with broker.worker():
            mill.submit(spec, corpus, output=out).wait(120)
    assert result_of(out) == undisturbed


def test_a_second_command_on_the_folder_is_refused(corpus, out):
    with local_job(corpus, out, "count", shard_size="2kB") as first:
        second = shardmill("train-bpe", corpus, "-o", out, *OPTIONS)
        assert (second.returncode, "is writing to" in second.stderr) == (2, True), second.stderr
        receipts = len(list(out.glob("_work/*.done")))
        until(lambda: len(list(out.glob("_work/*.done"))) > receipts + 5)
        assert first.poll() is None


def test_a_forked_child_does_not_keep_a_killed_hosts_cluster_alive():
    program = """
import os, time
from shardmill.client import Client
mill = Client.local()
if os.fork() == 0:
    print(os.getpid(), flush=True)
time.sleep(100)
"""
    with started("-P", "-c", program, program=sys.executable, stdout=subprocess.PIPE) as host:
        forked = int(host.stdout.readline())
        family = family_of(host)
        host.kill()
        try:
            until(lambda: [each.pid for each in family if is_alive(each)] == [forked], seconds=10)
        finally:
            kill(family)
