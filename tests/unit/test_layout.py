import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import shardmill.client
from shardmill.broker.specs import RecordSpec
from shardmill.broker.specs.registry import all_spec_types
from shardmill.tasks import api

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "broker": set(),
    "tasks": {"broker"},
    "workers": {"broker", "client", "tasks"},
    "client": {"broker"},
    "cli": {"broker", "client", "tasks", "workers"},
}
EXCEPTIONS = {("client.connection", "workers.local")}
#: A folder of tasks/ imports only from those in earlier lines.
LAYERS_OF_TASKS = [
    {"storage"},
    {"corpus"},
    {"output"},
    {"api"},
    {"jobs", "lifecycle", "report"},
    {"runtime"},
    {"rpc"},
    {"celery_tasks"},
]
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for top in MAY_IMPORT
    for path in (ROOT / top).rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in PATHS.items()}


def imports_of(tree):
    """Yield the modules that are imported anywhere in a module, ours without "shardmill."."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.removeprefix("shardmill.")
            inner = (f"{module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else module for name in inner)


IMPORTS = {name: set(imports_of(tree)) for name, tree in TREES.items()}
EDGES = {(name, other) for name, others in IMPORTS.items() for other in others & PATHS.keys()}


def edges_from(package):
    found = {edge for edge in EDGES if edge[0].startswith(f"{package}.")}
    assert found
    return found


@pytest.mark.parametrize("top", MAY_IMPORT)
def test_imports_run_one_way_between_the_top_folders(top):
    allowed = {top, *MAY_IMPORT[top]}
    assert {edge for edge in edges_from(top) if edge[1].split(".")[0] not in allowed} <= EXCEPTIONS


def test_imports_run_one_way_within_tasks():
    height = {name: number for number, layer in enumerate(LAYERS_OF_TASKS) for name in layer}
    for edge in edges_from("tasks"):
        if edge[1].startswith("tasks."):
            importer, imported = (name.split(".")[1] for name in edge)
            assert importer == imported or height[imported] < height[importer], edge


def test_no_module_is_in_a_cycle():
    TopologicalSorter({name: others & PATHS.keys() for name, others in IMPORTS.items()}).prepare()


def test_the_work_knows_neither_celery_nor_the_ledger():
    def importers_of(*modules):
        found = (name for name, others in IMPORTS.items() if others & {*modules})
        return {name.split(".")[1] for name in found if name.startswith("tasks.")}

    assert importers_of("celery", "broker.app") == {"celery_tasks"}
    assert importers_of("broker.ledger.ledger") == {"celery_tasks", "rpc", "runtime"}


def test_record_jobs_import_only_the_api_their_specs_and_their_own_folder():
    folders = {
        spec.implementation_on(queue).split(".")[3]
        for spec in all_spec_types()
        for queue in spec.all_queues()
        if issubclass(spec, RecordSpec)
    }
    assert folders == {"annotate", "encode", "map", "neural"}
    for folder in folders:
        allowed = rf"tasks\.api(\.hub)?|broker\.specs.*|tasks\.jobs\.{folder}\b.*"
        edges = edges_from(f"tasks.jobs.{folder}")
        assert not {edge for edge in edges if not re.fullmatch(allowed, edge[1])}


def test_nothing_outside_the_jobs_knows_about_bpe():
    assert not {a for a, b in EDGES if "jobs.bpe" in b and not a.startswith("tasks.jobs.bpe")}
    for name, path in PATHS.items():
        if name.startswith(("tasks.", "broker.ledger")) and not name.startswith("tasks.jobs"):
            assert not re.search(r"(?i)bpe|\bmerge|pre-?token", path.read_text("utf-8")), name


def test_other_libraries_private_names_are_used_only_in_modules_named_internals():
    def private_names_in(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                yield node.attr
            elif isinstance(node, ast.keyword):
                yield node.arg or ""
            elif isinstance(node, ast.ImportFrom):
                yield from [*node.module.split("."), *(alias.name for alias in node.names)]

    # These are public in the standard library, or are the client's own.
    allowed = {"_replace", "_exit", "_over", "_client", "_connection"}
    for name, tree in TREES.items():
        found = {each for each in private_names_in(tree) if re.match("_[a-z]", each)} - allowed
        assert bool(found) == name.endswith(".internals"), (name, found)


def test_every_folder_is_packaged():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    files = (p for top in MAY_IMPORT for p in (ROOT / top).rglob("*.*") if p.suffix != ".pyc")
    folders = {".".join(["shardmill", *path.parent.relative_to(ROOT).parts]) for path in files}
    assert set(settings["tool"]["setuptools"]["packages"]) == folders


def test_the_docs_describe_every_name_of_the_api():
    page = (ROOT / "docs/plugins.md").read_text("utf-8")
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_the_command_imports_nothing_from_an_extra():
    program = "import sys, shardmill.cli.main as cli; cli.all_spec_types(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert not {"numpy", "numba", "spacy", "nltk", "fsspec", "flower", "psutil", "rattler"} & set(
        loaded
    )


def test_the_clients_public_names_are_all_listed():
    classes = {name for name in vars(shardmill.client) if name[0].isupper()}
    assert classes == set(shardmill.client.__all__)


def test_the_walkthrough_names_functions_that_exist():
    steps = re.findall(r"`(\S+\.py)`: `(\w+)`", (ROOT / "docs/walkthrough.md").read_text("utf-8"))
    assert len(steps) > 20
    for file, function in steps:
        assert f"def {function}(" in (ROOT / file).read_text("utf-8"), (file, function)
