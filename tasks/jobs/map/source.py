"""Read the source of a user's module, and of the user's other modules that it imports.

Those are the modules of the same package, and its neighbours in a folder that is no place for
installed libraries. They are found in the import statements, so none of the code runs.
"""

import ast
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from importlib import invalidate_caches
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from shardmill.tasks.api import UsageError, this_worker


class SourceFile(NamedTuple):
    path: Path
    #: With "\n" for every line end, so that a checkout on Windows is the same source.
    code: str

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"


@dataclass(frozen=True)
class UserSource:
    module: str
    #: By their modules' names.
    files: dict[str, SourceFile]

    @cached_property
    def digest(self) -> str:
        codes = sorted((name, file.code) for name, file in self.files.items())
        return sha256(repr(codes).encode()).hexdigest()

    def short_name_of(self, path: str) -> str | None:
        """Return "steps/clean.py" for a file of this source, wherever a worker keeps it."""
        for name, file in self.files.items():
            if str(file.path) == path:
                return name.replace(".", "/") + ("/__init__.py" if file.is_package else ".py")
        return None


def read_source(module: str) -> UserSource:
    """Read a module's files as they are now. Raise `UsageError` if it is missing or malformed."""
    top = module.partition(".")[0]
    if (place := _place_of(top)) is None:
        invalidate_caches()  # The file may be newer than what Python remembers of its folder.
        place = _place_of(top)
    if place is None or _file_of(module, place) is None:
        raise UsageError(
            f"There is no Python module {module} for {this_worker()}. "
            f"Put {module.replace('.', '/')}.py into the current folder, or install its package."
        )
    files: dict[str, SourceFile] = {}
    waiting, seen = [module], set()
    while waiting:
        if not (name := waiting.pop()) or name in seen:
            continue
        seen.add(name)
        own = place if name.partition(".")[0] == top else _neighbour(name, place.parent)
        waiting.append(name.rpartition(".")[0])
        if own and (path := _file_of(name, own)):
            files[name] = file = _read(path)
            waiting += _imports_in(file, name if file.is_package else name.rpartition(".")[0])
    return UserSource(module, files)


def _place_of(top: str) -> Path | None:
    """Return where a top-level module lies: a package's folder, or a file without its suffix."""
    try:
        spec = find_spec(top)
    except ValueError:  # It is imported already, and has no spec.
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin).with_suffix("") if spec and spec.has_location and spec.origin else None


def _neighbour(name: str, folder: Path) -> Path | None:
    top = name.partition(".")[0]
    if _holds_libraries(folder):
        return None
    place = _place_of(top)
    if place and place.parent == folder:
        return place
    if hidden := _file_of(top, folder / top):
        raise UsageError(f"{hidden} has the name of an installed module. Rename it.")
    return None


def _holds_libraries(folder: Path) -> bool:
    is_standard = folder == Path(sysconfig.get_path("stdlib"))
    return is_standard or folder.name in ("site-packages", "dist-packages")


def _file_of(name: str, place: Path) -> Path | None:
    stem = place.joinpath(*name.split(".")[1:])
    return next(filter(Path.is_file, [stem / "__init__.py", Path(f"{stem}.py")]), None)


def _read(path: Path) -> SourceFile:
    try:
        return SourceFile(path, decode_source(path.read_bytes()))
    except (SyntaxError, UnicodeDecodeError):
        raise UsageError(f"{path} is not in UTF-8. Save it as UTF-8.") from None


@lru_cache(maxsize=256)
def _imports_in(file: SourceFile, package: str) -> list[str]:
    try:
        tree = ast.parse(file.code, file.path)
    except SyntaxError as error:
        raise UsageError(f"SyntaxError: {error.msg} ({file.path}:{error.lineno})") from None
    return [name for node in ast.walk(tree) for name in _imported_by(node, package)]


def _imported_by(node: ast.AST, package: str) -> Iterator[str]:
    """Yield what may be a module: a.b for `from a import b`. The caller adds its parents."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):  # A relative import leads out of the package.
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
