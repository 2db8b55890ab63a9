"""Routing, devices, and the models that a worker takes or refuses."""

import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import psutil
import pytest
import torch

from harness import corpora, english, models
from harness.processes import family_of, shardmill, slots_of, started, until
from shardmill.broker.app import create_app
from shardmill.client import Client, JobFailed, Ner, Sentiment, UsageError


def has_torch(process):
    return any("libtorch" in region.path for region in process.memory_maps())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return models.tiny_classifier(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def copy(tiny, tmp_path):
    def with_config(**changes):
        subprocess.run(["cp", "-r", tiny, tmp_path / "model"], check=True)
        config = json.loads((tiny / "config.json").read_bytes()) | changes
        (tmp_path / "model/config.json").write_text(json.dumps(config))
        return tmp_path / "model"

    return with_config


def test_each_job_runs_on_its_own_queues_worker(broker, tmp_path):
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", english.sentences(5))
    arguments = ["ner", corpus, "--engine", "transformers", "-o", tmp_path / "neural"]
    with broker.worker("--concurrency", 1) as cpu, Client(broker.address.url) as mill:
        with started(*arguments, env=broker.env, stderr=subprocess.PIPE) as waiting:
            said = waiting.stderr.readline()
            assert "the classify queue" in said
            assert said.endswith("shardmill worker --queues gpu\n")
            mill.submit(Ner(), corpus, output=tmp_path / "spacy").wait(120)
            assert waiting.poll() is None
            with broker.worker("--queues", "gpu", stderr=subprocess.PIPE) as gpu:
                assert (
                    "since no GPU was found" in gpu.stderr.readline() or torch.cuda.is_available()
                )
                assert waiting.wait(120) == 0
                with create_app(broker.address) as app:
                    workers = app.control.inspect(limit=4, timeout=20)
                    queues = {
                        name: {q["name"] for q in own}
                        for name, own in workers.active_queues().items()
                    }
                    ran = {
                        name: sum(its["total"].values()) for name, its in workers.stats().items()
                    }
                [device_process] = filter(has_torch, family_of(gpu))
                assert "spawn_main" in " ".join(device_process.cmdline())
        assert not any(map(has_torch, family_of(cpu)))
    by_pool = {name.split("@")[0]: (queues[name], ran[name]) for name in queues}
    assert by_pool[f"cpu-{cpu.pid}"] == ({"bpe", "annotate"}, 1)
    gpu_queues, gpu_tasks = by_pool[f"gpu0-{gpu.pid}"]  # A slow start repeats a message.
    assert (gpu_queues, gpu_tasks > 0) == ({"generate", "qa", "classify"}, True)


def test_each_gpus_process_is_pinned_to_it(broker):
    program = """
from shardmill.broker.address import Address
from shardmill.workers.devices import Gpu, assign
from shardmill.workers.supervisor import Supervisor
from shardmill.workers.pools import pools_for
devices = assign([Gpu("cuda", "made up", 1 << 30, True)] * 2, "cuda", None)
Supervisor(Address.resolve(), pools_for(["qa"], None, devices)).run()
"""
    environment = broker.env | {"CUDA_VISIBLE_DEVICES": "6,7"}
    with started("-Pc", program, program=sys.executable, env=environment) as worker:

        def pins():
            spawned = [p for p in slots_of(worker) if "spawn_main" in " ".join(p.cmdline())]
            return sorted(process.environ()["CUDA_VISIBLE_DEVICES"] for process in spawned)

        until(lambda: len(pins()) == 2)
        assert pins() == ["6", "7"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="This machine has a GPU.")
def test_cuda_without_a_gpu_is_an_error(cluster):
    for result in (
        shardmill("worker", "--queues", "gpu", "--device", "cuda", env=cluster.env),
        shardmill("sentiment", "--text", "a", "--device", "cuda"),
    ):
        assert (result.returncode, "finds no cuda device" in result.stderr) == (2, True)


def test_a_local_job_on_a_folder_starts_only_what_it_needs(tiny, corpus, out):
    with Client.local() as mill:
        before = set(psutil.Process().children(recursive=True))
        mill.submit(Sentiment(model=tiny, precision="bfloat16"), corpus, output=out).wait(120)
        new = set(psutil.Process().children(recursive=True)) - before
        assert sum(map(has_torch, new)) == 1
        assert not any("spacy" in region.path for p in new for region in p.memory_maps())
        with pytest.raises(UsageError, match="the precision has changed"):
            mill.submit(Sentiment(model=tiny, precision="float32"), corpus, output=out).wait(120)


def test_a_gated_model_and_one_too_large_fail_at_once(broker, tiny, corpus, out):
    class Gate(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        broker.env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        with (
            broker.worker("--queues", "classify", "--model-memory", "1MB"),
            Client(broker.address.url) as mill,
        ):
            with pytest.raises(JobFailed, match=r"is gated.*HF_TOKEN"):
                mill.submit(Sentiment(model="made-up/gated"), corpus, output=out).wait(60)
            with pytest.raises(JobFailed, match=r"takes 1.9 MB in float32.* 1.0 MB"):
                mill.submit(Sentiment(model=tiny), corpus, output=out).wait(60)
        hub.shutdown()
    assert not out.exists()


def test_a_models_own_code_is_never_run(gpu_mill, copy, tmp_path):
    folder = copy(model_type="own", auto_map={"AutoConfig": "own.Config"})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UsageError, match="code of its own"):
        gpu_mill.run(Sentiment(model=folder), ["a"])
    assert not (tmp_path / "ran").exists()


def test_only_safetensors_load(gpu_mill, copy):
    folder = copy()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match="no weights in safetensors"):
        gpu_mill.run(Sentiment(model=folder), ["a"])


def test_a_model_for_another_task_is_refused(gpu_mill, tiny, copy):
    with pytest.raises(UsageError, match="needs a token classifier"):
        gpu_mill.run(Ner(engine="transformers", model=tiny), ["a"])
    with pytest.raises(UsageError, match="it lacks"):
        gpu_mill.run(Sentiment(model=copy(num_hidden_layers=2)), ["a"])


def test_a_model_without_its_tokenizer_is_refused(gpu_mill, copy):
    for path in (folder := copy()).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UsageError, match="tokenizer's files are missing"):
        gpu_mill.run(Sentiment(model=folder), ["a"])
