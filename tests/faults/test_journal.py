"""Stop a job on a language model in its middle, and count what is asked twice."""

import asyncio
import json
import subprocess
import time

from harness.processes import Broker, family_of, kill, shardmill, started, until
from harness.scripted import ScriptedServer, completion
from shardmill.client import Client, Generate

RECORDS = 4000


async def slowly(prompt, tries, request):
    await asyncio.sleep(0.2)
    return completion(prompt.upper())


def corpus_in(folder, records):
    path = folder / "a.jsonl"
    path.write_text("".join(json.dumps({"text": f"record {n}"}) + "\n" for n in range(records)))
    return path


def completions_in(out):
    lines = (line for part in sorted(out.glob("part-*")) for line in part.open())
    return [json.loads(line)["completion"] for line in lines]


def test_a_resume_at_another_endpoint_repeats_only_the_last_moments(tmp_path, out):
    job = "generate", corpus_in(tmp_path, RECORDS), "-o", out, "--temperature", 1
    with ScriptedServer(key=None) as first, ScriptedServer(key=None) as second:
        first.script = slowly
        options = "--endpoint", first.url, "--requests-per-minute", 24_000
        with started(*job, *options, stderr=subprocess.DEVNULL) as command:
            family = until(lambda: first.bodies and family_of(command))
            until(lambda: len(first.bodies) >= RECORDS // 2)
            kill(family)
            killed = time.monotonic()
        assert not list(out.glob("part-*"))
        run = shardmill(*job, "--endpoint", second.url, "--model", "m")
    assert run.returncode == 0, run.stderr
    assert completions_in(out) == [f"RECORD {n}" for n in range(RECORDS)]
    in_flight_or_recent = sum(sent > killed - 0.2 - 2 for sent in first.times)
    assert len(first.bodies) + len(second.bodies) <= RECORDS + in_flight_or_recent < 1.25 * RECORDS
    assert not (out / ".journal").exists()


def test_a_worker_that_is_told_to_stop_lets_its_draining_units_end(tmp_path, out):
    async def very_slowly(prompt, tries, request):
        await asyncio.sleep(4)
        return completion(prompt.upper())

    with ScriptedServer(key=None) as server, Broker(tmp_path) as broker:
        server.script = very_slowly
        arguments = "--queues", "endpoint", "--endpoint", server.url
        with Client(broker.address.url) as mill, broker.worker(*arguments) as worker:
            spec = Generate(endpoint=server.url, shard_size=1000)
            job = mill.submit(spec, corpus_in(tmp_path, 60), output=out)
            until(lambda: server.in_flight == 60)
            assert job.status().stage.units_running == 2
            worker.terminate()
            assert worker.wait(30) == 0
    assert len(completions_in(out)) == len(server.bodies) == 60
