"""Import the user's modules that a worker was started with, from exactly the source that was read.

A module is imported in each process that needs it, after any fork, since it may start threads or
open connections. When its source has changed, it is imported anew.
"""

import json
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import CodeType, ModuleType

from shardmill.tasks.api import UsageError, this_worker
from shardmill.tasks.jobs.map.blame import describe
from shardmill.tasks.jobs.map.source import SourceFile, UserSource, read_source

log = logging.getLogger(__name__)

#: Tells a worker's processes its modules, and the folders in which to look for them.
_VARIABLE = "SHARDMILL_WORKER_IMPORTS"


def allow(modules: Sequence[str], folders: Sequence[str]) -> None:
    """Let this worker run these modules, and no others."""
    os.environ[_VARIABLE] = json.dumps([modules, folders if modules else []])


def source_of(module: str) -> UserSource:
    """Read an allowed module's source as it is now."""
    modules, folders = _allowed()
    if module not in modules:
        raise UsageError(
            f"{module} was not imported by {this_worker()}. "
            f"Start it with: shardmill worker --import {module}"
        )
    # The user's folders come last, so that a file named queue.py there breaks no library.
    sys.path += [folder for folder in folders if folder not in sys.path]
    top = module.partition(".")[0]
    own, first = PathFinder.find_spec(top, folders[:1]), find_spec(top)
    if own and own.origin and first and first.origin != own.origin:
        raise UsageError(f"{own.origin} has the name of an installed module. Rename it.")
    return read_source(module)


def import_source(source: UserSource) -> ModuleType:
    _SNAPSHOT.take(source)
    try:
        return import_module(source.module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Importing {source.module} failed. {describe(error, source)}") from error


def import_allowed() -> None:
    """Import all of the worker's modules. A job that needs a faulty one will say so."""
    for module in _allowed()[0]:
        try:
            import_source(source_of(module))
        except UsageError as error:
            log.warning("%s", error)


def _allowed() -> tuple[list[str], list[str]]:
    modules, folders = json.loads(os.environ.get(_VARIABLE, "[[], []]"))
    return modules, folders


class _Snapshot(MetaPathFinder):
    """Serves the user's modules from the source that was hashed, never from stale bytecode."""

    def __init__(self) -> None:
        self._files: dict[str, SourceFile] = {}

    def take(self, source: UserSource) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if any(self._files.get(name, file) != file for name, file in source.files.items()):
            for name in self._files:
                sys.modules.pop(name, None)
        self._files |= source.files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if (file := self._files.get(name)) is None:
            return None
        return spec_from_file_location(name, file.path, loader=_Loader(name, file))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: SourceFile) -> None:
        super().__init__(name, str(file.path))
        self._code = file.code

    def get_code(self, name: str) -> CodeType:
        return compile(self._code, self.path, "exec", dont_inherit=True)


_SNAPSHOT = _Snapshot()
