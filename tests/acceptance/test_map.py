"""map through the command, with a function in the current folder."""

import json
import shutil
from pathlib import Path

import pytest

from harness import corpora
from harness.corpora import result_of
from harness.processes import family_of, kill, shardmill, started, until

CLEANING = """
import logging, time

def clean(record):
    time.sleep(0.0005)
    if len(record["text"]) % 3:
        return {"text": record["text"].upper()}

def loud(record):
    print("Seen:", record["text"])
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.info("Logged.")
    return record

class OnDevice:
    def __call__(self, record):
        from shardmill.tasks.api import current_device

        return {"device": current_device().kind}
"""


@pytest.fixture
def here(tmp_path):
    (tmp_path / "cleaning.py").write_text(CLEANING)
    return tmp_path


def test_a_killed_job_goes_on_to_the_same_bytes(here):
    corpora.write_jsonl(here / "corpus/a.jsonl", corpora.texts(4000))
    command = "map", "corpus", "--function", "cleaning:clean", "-o"
    whole = shardmill(*command, "whole", cwd=here)
    assert (whole.returncode, "dropped" in whole.stderr) == (0, True)
    with started(*command, "killed", cwd=here) as process:
        until(lambda: len(list(here.glob("killed/_work/map-*.done"))) >= 3)
        kill(family_of(process))
    assert not (here / "killed/manifest.json").exists()
    assert "units resumed" in shardmill(*command, "killed", cwd=here).stderr
    assert result_of(here / "killed") == result_of(here / "whole")


def test_what_a_function_prints_is_seen_apart_from_the_rows(here):
    run = shardmill("map", "--function", "cleaning:loud", "--text", "Hi", cwd=here)
    assert (json.loads(run.stdout), run.stderr) == (
        {"id": "-:1", "text": "Hi"},
        "Seen: Hi\nLogged.\n",
    )


def test_a_class_runs_on_a_devices_worker(here):
    arguments = "--function", "cleaning:OnDevice", "--queue", "gpu", "--device", "cpu"
    run = shardmill("map", *arguments, "--text", "Hi", cwd=here)
    assert json.loads(run.stdout) == {"id": "-:1", "device": "cpu"}


@pytest.mark.parametrize(
    ("module", "code", "says"),
    [
        ("broken", "def clean(record:\n", "SyntaxError: '(' was never closed"),
        ("broken", "\nimport nowhere\n", "No module named 'nowhere' (broken.py:2, in <module>)"),
        ("html", "clean = dict\n", "has the name of an installed module"),
        ("broken", "import html\n", "html.py has the name of an installed module"),
        ("missing", None, "There is no Python module missing"),
    ],
)
def test_a_module_that_does_not_load_is_wrong_usage(here, corpus, out, module, code, says):
    (here / "html.py").touch()
    if code:
        (here / f"{module}.py").write_text(code)
    run = shardmill("map", corpus, "-o", out, "--function", f"{module}:clean", cwd=here)
    assert (run.returncode, says in run.stderr, out.exists()) == (2, True, False), run.stderr


def test_the_example_redacts_the_names_that_ner_found(tmp_path, cluster):
    shutil.copy(Path(__file__).parents[2] / "examples/redact.py", tmp_path)
    corpora.write_jsonl(tmp_path / "a.jsonl", ["Barack Obama met Angela Merkel in London."])
    shardmill("ner", "a.jsonl", "-o", "entities", "--keep", "text", cwd=tmp_path, env=cluster.env)
    shardmill("map", "entities", "-o", "redacted", "--function", "redact:redact", cwd=tmp_path)
    [row] = corpora.rows(tmp_path / "redacted/part-00000000.jsonl")
    assert (row["text"], row["redacted"]) == ("[PERSON] met [PERSON] in London.", 2)
