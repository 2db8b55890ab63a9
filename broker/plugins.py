"""Find what installed packages have registered as entry points. The built-ins register so too."""

from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from shardmill.broker.errors import UsageError
from shardmill.broker.wording import gist_of

#: An entry is a job's name and its spec.
JOBS = "shardmill.jobs"
#: An entry is a format's name, which is also the suffix of its files, and its reader.
FORMATS = "shardmill.formats"


def names_in(group: str) -> list[str]:
    return sorted(_entries(group))


def package_of(group: str, name: str) -> str:
    """Return the name of the package that has registered an entry."""
    return _package(_entries(group)[name][0])


def load(group: str, name: str) -> Any:
    """Import what an entry names. A package that is broken spoils only its own entries."""
    entry, *others = _entries(group)[name]
    if others:
        raise UsageError(
            f"{_package(entry)} and {_package(others[0])} both register {name} under {group}. "
            "Uninstall one."
        )
    try:
        return entry.load()
    except Exception as error:
        raise UsageError(
            f"{name}, of the package {_package(entry)}, does not load from {entry.value} "
            f"({type(error).__name__}: {gist_of(error)}). Repair or uninstall that package."
        ) from error


@cache
def _entries(group: str) -> dict[str, list[EntryPoint]]:
    found = defaultdict(list)
    for entry in entry_points(group=group):
        found[entry.name].append(entry)
    return dict(found)


@cache
def _package(entry: EntryPoint) -> str:
    assert entry.dist
    return entry.dist.name
