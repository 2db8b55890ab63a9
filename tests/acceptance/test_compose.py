"""Compose's own reading of the files, and each service's command as a plain process."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from harness import corpora
from harness.processes import COMMAND, family_of, free_port, is_listening, shardmill, started, until
from harness.web import fetch
from shardmill.broker.install import conda
from shardmill.broker.install.embedded import server_program
from shardmill.broker.settings import Settings

ROOT = Path(__file__).parents[2]
PASSWORDS = {"SHARDMILL_BROKER_PASSWORD": 'a "b" $c `d` \\e\'', "SHARDMILL_FLOWER_PASSWORD": "f:g"}


@cache
def compose():
    return (
        conda.cached("docker-compose", partial(conda.install, "docker-compose"))
        / "bin/docker-compose"
    )


def configure(*files, passwords=PASSWORDS):
    named = [part for file in ("docker-compose.yml", *files) for part in ("-f", ROOT / file)]
    command = [compose(), "--env-file", os.devnull, *named, "config", "--format", "json"]
    return subprocess.run(
        command, env={"PATH": "/usr/bin:/bin", **passwords}, capture_output=True, text=True
    )


def services(*files):
    return json.loads(configure(*files).stdout.replace("$$", "$"))["services"]


def test_there_is_no_default_password():
    for name in PASSWORDS:
        refused = configure(passwords={n: "x" for n in PASSWORDS if n != name})
        assert (refused.returncode != 0, name in refused.stderr) == (True, True)


def test_nothing_runs_as_root_or_is_published_beyond_loopback():
    for service in services("docker-compose.gpu.yml").values():
        assert service["user"] not in ("root", "0")
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}


def test_only_the_gpu_variant_reserves_devices():
    plain, gpu = (services(*files)["gpu-worker"] for files in ([], ["docker-compose.gpu.yml"]))
    assert "deploy" not in plain
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert gpu["command"] == ["cuda" if part == "cpu" else part for part in plain["command"]]
    assert gpu["build"]["args"]["VLLM"].startswith("vllm==")
    assert gpu["environment"].items() > plain["environment"].items()
    assert gpu["environment"]["SHARDMILL_VLLM_COMMAND"] == "/opt/vllm/bin/vllm"


def test_the_services_make_a_cluster(tmp_path):
    broker, flower, data = free_port(), free_port(), tmp_path / "data"
    corpus = corpora.write_jsonl(data / "a.jsonl", ["I love Paris."])
    # What the engine would provide: the network, the volumes and the images' programs.
    places = {"//broker:": "//127.0.0.1:", "0.0.0.0": "127.0.0.1", "6379": broker, "5555": flower}
    places |= {
        "/data": data,
        "/models/shardmill": Settings.load().cache_dir,
        "/models/huggingface": HF_HOME,
    }
    (tmp_path / "bin").mkdir()
    for name in ("server", "cli"):
        program = Path(server_program())
        (tmp_path / f"bin/valkey-{name}").symlink_to(
            program.with_name(program.name.replace("server", name))
        )
    path = f"{tmp_path}/bin:{COMMAND.parent}:{os.environ['PATH']}"

    def here(text):
        return re.sub("|".join(map(re.escape, places)), lambda found: str(places[found[0]]), text)

    def environment(service):
        return {name: here(value) for name, value in service["environment"].items() if value} | {
            "PATH": path
        }

    with ExitStack() as running:
        found, processes = services(), []
        for name in ("broker", "worker", "gpu-worker", "flower"):
            program, *arguments = map(here, found[name]["command"])
            program, env = shutil.which(program, path=path), environment(found[name])
            processes.append(running.enter_context(started(*arguments, program=program, env=env)))
            if check := found[name].get("healthcheck"):
                probe = partial(
                    subprocess.run, here(check["test"][1]), shell=True, capture_output=True
                )
                until(lambda: probe(env=env).returncode == 0)  # noqa: B023
                assert probe(env=env | {"REDISCLI_AUTH": "wrong"}).returncode != 0
        client = environment(found["flower"])
        for job in ("train-bpe", "ner", "sentiment"):
            result = shardmill(job, corpus, "-o", data / job, env=client)
            assert result.returncode == 0, result.stderr
        assert shardmill("ner", corpus, "-o", tmp_path / "outside", env=client).returncode == 2
        until(lambda: is_listening(flower))
        metrics = fetch(f"http://127.0.0.1:{flower}/metrics", password="f:g")[1]
        assert len(re.findall(r"shardmill_slots\S+ [1-9]", metrics)) == 5
        listed = "".join(" ".join(each.cmdline()) for p in processes for each in family_of(p))
        assert not any(password in listed for password in PASSWORDS.values())
    assert (data / "appendonlydir").is_dir()
