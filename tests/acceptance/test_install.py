"""Installed outside the checkout, with nothing but what the package declares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.corpora import contents, rows
from harness.processes import started
from harness.scripted import ScriptedServer, completion

ROOT = Path(__file__).parents[2]
SUBTITLES = """1
00:00:01,000 --> 00:00:02,000
Good evening.
Come in.

2
No times.

3
00:00:03,000 --> 00:00:04,000
Thanks.
"""
CLIENT = """
from shardmill.client import Client
from shardmill_readability import Readability

with Client() as mill:
    job = mill.submit(Readability(format="parquet"), "film.srt", output="cluster")
    words = [row.words for row in job.results()]
    [row] = mill.run(Readability(long_word=2), ["Come in."])
print(type(row).__name__, row.lix, words)
"""

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


class Environment:
    """A fresh virtual environment, with a copy of the checkout and the wheel that it gives."""

    def __init__(self, folder):
        self.folder, self.source, self.bin = folder, folder / "source", folder / "venv/bin"
        left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
        shutil.copytree(ROOT, self.source, ignore=left_out)
        git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
            run(*git, "-C", self.source, *step, check=True)
        run(sys.executable, "-m", "venv", self.bin.parent, check=True)
        self.pip("wheel", "--no-deps", self.source)
        [self.wheel] = folder.glob("*.whl")

    def run(self, program, *arguments, **options):
        return run(self.bin / program, *arguments, cwd=self.folder, **options)

    def pip(self, *arguments):
        result = self.run("pip", *arguments)
        assert result.returncode == 0, result.stderr

    def install(self, *packages):
        """There are no constraints: users get the newest versions that we allow."""
        self.pip("install", "--no-compile", *packages)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The tests below go in order, and each installs more."""
    fresh = Environment(tmp_path_factory.mktemp("install"))
    fresh.install(fresh.wheel, fresh.source / "examples/plugin")
    return fresh


def test_the_base_install_knows_a_plugins_job_and_names_a_missing_extra(fresh, corpus):
    assert "readability" in fresh.run("shardmill", "--help").stdout
    assert "--long-word N" in fresh.run("shardmill", "readability", "--help").stdout
    assert "No module named 'numpy'" in fresh.run("python", "-c", "import numpy").stderr
    refused = fresh.run("shardmill", "train-bpe", corpus, "-o", "base")
    assert 'pip install "shardmill[bpe]"' in refused.stderr


def test_the_plugin_works_from_the_command_the_client_and_a_cluster(fresh, broker):
    fresh.install(f"{fresh.wheel}[worker]")
    (fresh.folder / "film.srt").write_text(SUBTITLES)
    local = fresh.run("shardmill", "readability", "film.srt", "-o", "local", "--keep", "start")
    assert (local.returncode, "3 read, 2 succeeded, 1 failed" in local.stderr) == (3, True)
    first, last = rows(fresh.folder / "local/part-00000000.jsonl")
    assert (first["start"], first["words"], first["lix"]) == ("00:00:01,000", 4, 2 + 100 / 4)
    assert last["id"].endswith("film.srt:9")
    manifest = json.loads((fresh.folder / "local/manifest.json").read_bytes())
    assert manifest["versions"]["shardmill-readability"] == "1.0.0"

    with started("worker", program=fresh.bin / "shardmill", env=broker.env):
        called = fresh.run("python", "-c", CLIENT, env=os.environ | broker.env)
    assert called.stdout == "ReadabilityRow 102.0 [4, 1]\n", called.stderr


def test_an_endpoint_needs_only_the_worker_extra(fresh):
    assert "No module named 'torch'" in fresh.run("python", "-c", "import torch").stderr
    with ScriptedServer(key=None) as server:
        server.script = lambda *given: completion("Guten Tag.")
        for job in (
            ["generate", "--regex", "[^a]+a.*"],
            ["translate", "--source=en", "--target=de"],
        ):
            called = fresh.run("shardmill", *job, "--endpoint", server.url, "--text", "Good day.")
            assert '"Guten Tag."' in called.stdout, called.stderr


def test_from_a_wheel_and_from_a_git_url(fresh, corpus):
    fresh.install(f"{fresh.wheel}[bpe]")
    assert fresh.run("shardmill", "train-bpe", corpus, "-o", "wheel").returncode == 0
    encoded = fresh.run("shardmill", "encode", "--tokenizer=wheel", "--text=a")
    assert encoded.stdout == '{"id":"-:1","ids":[65]}\n', encoded.stderr

    [package] = fresh.folder.glob("venv/lib/*/site-packages/shardmill")
    of_the_wheel = contents(package)
    fresh.pip("uninstall", "-y", "shardmill")
    fresh.install(f"shardmill[bpe] @ git+file://localhost{fresh.source}")
    assert contents(package) == {
        name: content for name, content in of_the_wheel.items() if "__pycache__" not in name
    }
