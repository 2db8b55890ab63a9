"""Storage that fails, inputs that change, and a network that is cut."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from harness import corpora, sabotage
from harness.corpora import result_of
from harness.network import Host, Relay
from harness.processes import COMMAND, reach, shardmill, started, until
from harness.storm.run import check_keys
from harness.storm.stand import Stand
from shardmill.client import BrokerError, Client, JobFailed


@pytest.fixture(scope="module")
def stand(tmp_path_factory):
    with Stand(tmp_path_factory.mktemp("stand"), "bpe", workers=1, retry_seconds=2) as stand:
        yield stand


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("full", "No space left on device"), ("read_only", "Read-only file system")],
)
def test_a_disk_fault_is_waited_for_and_then_fails_the_job(
    stand, spec, corpus, expected, fault, cause
):
    if not stand.disk.is_mounted:
        pytest.skip("This user may not mount a file system.")
    out = stand.disk.folder / fault
    job = stand.mill.submit(spec, corpus, output=out)
    reach(job)
    with getattr(stand.disk, fault)():
        until(lambda: cause in "".join(job.status().notices))
    reach(job, job.status().stage.units_done + 3)
    with getattr(stand.disk, fault)(), pytest.raises(JobFailed, match=f"{cause}: {out}/"):
        job.wait(60)
    assert all(part.read_bytes() == expected[part.name] for part in out.glob("part-*"))
    again = stand.mill.submit(spec, corpus, output=out)
    again.wait(60)
    assert again.status().stages[-2].units_reused >= 6
    assert result_of(out) == expected
    shutil.rmtree(out)


@pytest.mark.parametrize("fault", ["changed", "is gone"])
def test_an_input_fault_names_the_file_and_the_worker(stand, spec, corpus, tmp_path, out, fault):
    copy = shutil.copy(corpus, tmp_path / "copy.jsonl")
    job = stand.mill.submit(spec, copy, output=out)
    reach(job)
    if fault == "changed":
        with copy.open("ab") as file:
            file.write(corpora.line("more"))
    else:
        copy.rename(tmp_path / "away")
    with pytest.raises(JobFailed, match=f"{copy} {fault}.* the worker {stand.workers[0].pid}@"):
        job.wait(60)
    if fault == "is gone":
        (tmp_path / "away").rename(copy)
        assert stand.mill.submit(spec, copy, output=out).wait(60).records.read == 5000


@pytest.fixture(scope="module")
def bucket(s3, corpus):
    """A shorter corpus is in it. Gives the file system, its port and its environment."""
    fs, env = s3
    fs.pipe_file("data/faults.jsonl", b"".join(corpus.read_bytes().splitlines(True)[:1000]))
    return fs, int(env["AWS_ENDPOINT_URL"].rpartition(":")[2]), env | {"AWS_MAX_ATTEMPTS": "1"}


def check_bucket(fs, folder, mill, spec, tmp_path):
    fs.get_file("data/faults.jsonl", tmp_path / "a.jsonl")
    mill.submit(spec, tmp_path / "a.jsonl", output=tmp_path / "calm").wait(60)
    calm = result_of(tmp_path / "calm")
    calm["errors.jsonl"] = calm["errors.jsonl"].replace(
        os.fsencode(tmp_path / "a.jsonl"), b"s3://data/faults.jsonl"
    )
    found = {
        path.removeprefix(f"{folder}/"): data for path, data in fs.cat(fs.find(folder)).items()
    }
    assert found.pop("manifest.json")
    assert found == calm


def test_errors_of_s3_are_waited_for(bucket, broker, mill, spec, tmp_path):
    fs, port, env = bucket
    with Relay(port) as relay, Client(broker.address.url) as client:
        env = env | broker.env | {"AWS_ENDPOINT_URL": f"http://{relay.place}"}
        with started("worker", "--queues", "bpe", env=env):
            relay.fails = True  # An error must not pass for an empty folder or a missing input.
            job = client.submit(spec, "s3://data/faults.jsonl", output="s3://data/sick")
            until(lambda: "tried again" in "".join(job.status().notices))
            for units in (3, 9):
                relay.fails = False
                reach(job, units)
                relay.fails = True
                time.sleep(0.5)
            relay.fails = False
            job.wait(90)
    check_bucket(fs, "data/sick", mill, spec, tmp_path)


def test_hosts_with_wrong_clocks_are_cut_off_and_come_back(bucket, broker, mill, spec, tmp_path):
    fs, port, env = bucket
    with ExitStack() as stack:
        try:
            hosts = [stack.enter_context(Host(number)) for number in range(2)]
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("Network namespaces need root and iproute2.")
        for host, flaw in zip(hosts, ["clock_ahead", "clock_behind"], strict=True):
            storage, queue = (
                stack.enter_context(Relay(p, host.gateway)) for p in (port, broker.port)
            )
            own = env | broker.env | {"AWS_ENDPOINT_URL": f"http://{storage.place}"}
            own |= {"SHARDMILL_BROKER_URL": f"redis://{queue.place}/0"}
            own |= {"no_proxy": host.gateway}
            worker = ["worker", "--queues", "bpe", "--concurrency", 1]
            command = [*host.prefix, sys.executable, "-P", sabotage.__file__, flaw, *worker]
            stack.enter_context(started(*command, program="ip", env=own))
        client = stack.enter_context(Client(broker.address.url))
        job = client.submit(spec, "s3://data/faults.jsonl", output="s3://data/cut")
        until(lambda: job.status().stage.units_running == 2)
        with hosts[0].cut_off():
            reach(job)
            with hosts[1].cut_off():
                time.sleep(4)
            assert job.status().state == "running"
            time.sleep(2)
        job.wait(120)
        check_keys(broker.redis)
    check_bucket(fs, "data/cut", mill, spec, tmp_path)


def test_a_report_that_finds_the_disk_full_leaves_the_folder_as_it_was(stand, spec, tmp_path):
    if not stand.disk.is_mounted:
        pytest.skip("This user may not mount a file system.")
    out, corpus = stand.disk.folder / "reported", corpora.write_jsonl(tmp_path / "a.jsonl", ["a"])
    stand.mill.submit(spec, corpus, output=out).wait(60)
    before = corpora.contents(out)
    with stand.disk.full():
        assert f"No space left on device: {out}/report.html" in shardmill("report", out).stderr
    assert corpora.contents(out) == before
    (out / "report.html").touch()
    assert shardmill("report", out).returncode == 0
    assert (out / "report.html").stat().st_size


@pytest.mark.parametrize("holds_older_job", [False, True])
def test_the_command_says_where_an_output_is_that_it_does_not_see(
    broker, mill, spec, tmp_path, holds_older_job
):
    corpus, out = corpora.write_jsonl(tmp_path / "a.jsonl", ["a"]), tmp_path / "mount/out"
    out.parent.mkdir()
    if holds_older_job:
        mill.submit(spec, corpus, output=out).wait(60)
    script = f'mount -t tmpfs other {out.parent} && exec "$@"'
    apart = ["--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run(["unshare", *apart, "true"]).returncode:
        pytest.skip("This user may not mount a file system.")
    with started(*apart, COMMAND, "worker", "--queues", "bpe", program="unshare", env=broker.env):
        said = shardmill("encode", corpus, "-o", out, "--tokenizer", spec.tokenizer, env=broker.env)
    assert f"{socket.gethostname()}:{out}" in said.stderr
    assert "The output is not on this machine" in said.stderr


def test_a_broker_at_maxmemory_is_named_as_such(broker, spec, corpus, out):
    broker.redis.config_set("maxmemory", 1)
    with Client(broker.address.url) as mill, pytest.raises(BrokerError, match="is full"):
        mill.submit(spec, corpus, output=out)
