"""generate against llama.cpp's real server: as an endpoint, and standing in for vLLM."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from openai.types.chat import ChatCompletion

from harness import llama
from harness.processes import Broker, family_of, free_port, is_alive, shardmill, started, until
from shardmill.client import Client, Generate, Qa

COUNTRIES = ["France", "Italy", "Spain", "Japan", "Egypt", "Peru", "Kenya", "Norway"] * 2
QUESTIONS = [f"{n}. What is the capital of {name}?" for n, name in enumerate(COUNTRIES)]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}},
    "required": ["city"],
}


def chat(question):
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def rows_in(out):
    return [json.loads(line) for part in sorted(out.glob("part-*")) for line in part.open()]


def test_jobs_outlast_a_server_that_is_killed_and_restarted(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    body = {"model": "smol", "max_tokens": 12}
    jobs = {
        "plain": ([{"text": f"{q} It is"} for q in QUESTIONS], {"raw": True, "max_new_tokens": 12}),
        "chat": ([{"messages": chat(q)} for q in QUESTIONS], {"max_new_tokens": 12}),
        "schema": ([{"text": f"{q} Reply in JSON."} for q in QUESTIONS], {"schema": CITY}),
        "batch": (
            [{"custom_id": q, "body": body | {"messages": chat(q)}} for q in QUESTIONS],
            {"format": "openai"},
        ),
    }
    with Client.local() as mill:
        for name, (records, options) in jobs.items():
            out, corpus = tmp_path / name, write(tmp_path / f"{name}.jsonl", records)
            with llama.llama_server(port):
                job = mill.submit(Generate(endpoint=url, **options), corpus, output=out)
                until(lambda out=out: list(out.glob(".journal/*")))
            until(lambda job=job: any("The job waits" in each for each in job.status().notices))
            with llama.llama_server(port):
                assert job.wait(120).records.succeeded == len(QUESTIONS)
    plain, chats, schema, batch = (rows_in(tmp_path / name) for name in jobs)
    assert "Paris" in chats[0]["completion"]
    assert all(0 < row["completion_tokens"] <= 12 and row["prompt_tokens"] for row in plain + chats)
    assert schema[0]["output"] == {"city": "Paris"}
    assert [line["custom_id"] for line in batch] == QUESTIONS
    replies = [ChatCompletion.model_validate(line["response"]["body"]) for line in batch]
    assert "Rome" in replies[1].choices[0].message.content


def test_an_endpoint_gives_the_rows_of_the_worker(gpu_mill):
    port, question = free_port(), "What is the capital of France?"
    continued = [*chat(question), {"role": "assistant", "content": "The capital of France is"}]
    cases = [
        ({"max_new_tokens": 20, "system": "Be brief.", "logprobs": True}, question),
        ({"max_new_tokens": 3, "raw": True}, "One, two, three,"),
        ({"max_new_tokens": 2}, {"messages": continued}),
        ({"stop": "France", "system": "Be brief."}, question),
    ]
    with llama.llama_server(port), Client.local() as mill:
        there = {"endpoint": f"http://127.0.0.1:{port}/v1"}
        for options, record in cases:
            [own] = gpu_mill.run(Generate(model=llama.CHAT, **options), [record])
            [served] = mill.run(Generate(**there, **options), [record])
            assert served.model_dump(exclude={"logprobs"}) == own.model_dump(exclude={"logprobs"})
            for ours, theirs in zip(own.logprobs or [], served.logprobs or [], strict=False):
                assert (ours.token, ours.logprob) == (
                    theirs.token,
                    pytest.approx(theirs.logprob, abs=0.05),
                )
        for options in ({"regex": r"(?:\d{3})-[\w]{2}"}, {"choices": "Paris,Rome", "raw": True}):
            [row] = mill.run(Generate(**there, **options, n=5, temperature=1), [question])
            assert len([sample.output for sample in row.samples]) == 5
        [row] = mill.run(Qa(**there, question="Who lives in Rome?"), ["Ada lives in Rome."])
        assert row.answer is None or row.answer == "Ada lives in Rome."[row.start : row.end]


@pytest.fixture
def vllm(tmp_path):
    """The variables that put the stand-in in vLLM's place, and a way to read its starts."""
    llama.command(0)
    starts = tmp_path / "starts"
    starts.touch()
    env = {
        "SHARDMILL_VLLM_COMMAND": f"{shlex.quote(sys.executable)} -m harness.llama",
        "PYTHONPATH": str(Path(llama.__file__).parents[1]),
        "STARTS": str(starts),
    }
    return env, lambda: list(map(json.loads, starts.read_text().splitlines()))


def processes_of(start):
    return [psutil.Process(pid) for pid in start["pids"]]


def test_vllm_is_started_restarted_and_leaves_nothing(vllm, tmp_path, out):
    env, starts = vllm
    corpus = write(tmp_path / "a.jsonl", [{"text": question} for question in QUESTIONS])
    options = "--engine", "vllm", "--model", llama.CHAT, "--max-new-tokens", 12
    env |= {"SHARDMILL_ENDPOINT_KEY": "secret"}
    with started(
        "generate", corpus, "-o", out, *options, env=env, stderr=subprocess.PIPE
    ) as command:
        until(lambda: list(out.glob(".journal/*")))
        first = processes_of(starts()[0])
        first[0].kill()  # Its child lives on, as vLLM's engine would with the GPU's memory.
        until(lambda: len(starts()) == 2)
        second = processes_of(starts()[1])
        assert not is_alive(first[1])
        said = command.communicate()[1]
        assert command.returncode == 0, said
        until(lambda: not any(map(is_alive, second)), seconds=2)
    assert "vLLM is starting again" in said
    assert len(rows_in(out)) == len(QUESTIONS)
    revision = json.loads((out / "manifest.json").read_text())["settings"]["revision"]
    argv = " ".join(starts()[0]["argv"])
    assert argv.startswith(f"serve {llama.CHAT} ")
    assert f"--revision {revision}" in argv
    assert "--host 127.0.0.1" in argv
    assert not [name for name in starts()[0]["env"] if name.startswith("SHARDMILL_")]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_worker_keeps_vllm_between_calls_and_takes_it_along(vllm, tmp_path, how):
    env, starts = vllm
    with Broker(tmp_path) as broker, Client(broker.address.url) as mill:
        broker.env |= env
        with broker.worker("--queues", "vllm", "--device", "cpu") as worker:
            for limit in (2, 3):
                spec = Generate(engine="vllm", model=llama.CHAT, max_new_tokens=limit)
                assert mill.run(spec, ["Hi"])[0].completion_tokens == limit
            [first] = map(processes_of, starts())
            mill.run(spec.model_copy(update={"precision": "float16"}), ["Hi"])
            assert len(starts()) == 2
            assert not any(map(is_alive, first))
            family = family_of(worker)
            os.kill(worker.pid, how)
            until(lambda: not any(map(is_alive, family)), seconds=20)


def test_a_vllm_that_cannot_start_shows_its_log(vllm):
    env, _ = vllm
    command = "generate", "--text", "Hi", "--engine", "vllm", "--model", llama.CHAT
    run = shardmill(
        *command, env=env | {"SHARDMILL_VLLM_OPTIONS": "--fail 'No room for the cache'"}
    )
    assert run.returncode == 1
    assert "vLLM cannot start" in run.stderr
    assert "No room for the cache" in run.stderr
    run = shardmill(*command, env={"SHARDMILL_VLLM_COMMAND": "/nowhere/vllm"})
    assert "There is no program /nowhere/vllm" in run.stderr
    run = shardmill(*command, "--gpus-per-model", 2, "--device", "cpu", env=env)
    assert "has no GPU" in run.stderr
