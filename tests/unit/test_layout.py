import ast
import subprocess
import sys
from pathlib import Path

import pytest

import shardmill.client

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "broker": set(),
    "tasks": {"broker"},
    "workers": {"broker", "client", "tasks"},
    "client": {"broker"},
    "cli": {"broker", "client", "tasks", "workers"},
}
EXCEPTIONS = {("client/connection.py", "shardmill.workers.local")}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    found = {
        (str(path.relative_to(ROOT)), module)
        for path in (ROOT / layer).rglob("*.py")
        for module in imports_of(path)
        if module.startswith("shardmill.")
    }
    assert found
    allowed = {layer, *MAY_IMPORT[layer]}
    assert {pair for pair in found if pair[1].split(".")[1] not in allowed} <= EXCEPTIONS


def test_the_work_knows_neither_celery_nor_the_ledger():
    def importers_of(*names):
        paths = (ROOT / "tasks").rglob("*.py")
        return {path.name for path in paths if any(m.startswith(names) for m in imports_of(path))}

    assert importers_of("celery", "shardmill.broker.app") == {"celery_tasks.py"}
    assert importers_of("shardmill.broker.ledger.ledger") == {
        "replies.py",
        "attempt.py",
        "celery_tasks.py",
        "heartbeat.py",
        "dispatch.py",
    }


def test_the_command_imports_nothing_from_an_extra():
    program = "import sys, shardmill.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert not {"numpy", "numba", "spacy", "nltk", "fsspec", "flower", "psutil", "rattler"} & set(
        loaded
    )


def test_the_clients_public_names_are_all_listed():
    classes = {name for name in vars(shardmill.client) if name[0].isupper()}
    assert classes == set(shardmill.client.__all__)
