"""From the inputs that a user names to the files of the corpus, in a stable order."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from glob import has_magic
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from shardmill.broker.errors import JobFailed, UsageError

_SUFFIXES = (".jsonl", ".ndjson")

Info = dict[str, Any]


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    #: Changes when the file is written to.
    version: str

    def check_unchanged(self) -> None:
        fs, path = url_to_fs(self.path)
        if _file(fs.info(path)) != self:
            raise JobFailed(
                f"{self.path} changed while the job ran. Start it anew with --overwrite."
            )


class Listing(NamedTuple):
    files: list[File]
    #: Files in a folder, or matched by a glob, that are not of a format we read.
    passed_over: list[str]


def list_files(inputs: Iterable[str], output: str) -> Listing:
    """Inputs keep their order, and within one, files go by name. A file counts once."""
    files: dict[str, File] = {}
    passed_over: list[str] = []
    for name in inputs:
        fs, path = url_to_fs(name)
        if fs.isfile(path):
            found = [_file(fs.info(path))]
        else:
            below = [_file(info) for info in _files_below(fs, _matches(fs, path), output)]
            found = [file for file in below if file.path.lower().endswith(_SUFFIXES)]
            passed_over += [f.path for f in below if not f.path.lower().endswith(_SUFFIXES)]
        if not found:
            raise UsageError(
                f"No JSONL file matches {name}. Name files, folders or globs that the workers see."
            )
        files |= {file.path: file for file in found}
    return Listing(list(files.values()), [path for path in passed_over if path not in files])


def _matches(fs: AbstractFileSystem, path: str) -> list[Info]:
    if fs.isdir(path):
        return list(fs.ls(path, detail=True))
    matches = fs.glob(path, detail=True) if has_magic(path) else {}
    # As in a shell, a wildcard does not lead into a hidden folder.
    return [info for name, info in matches.items() if name.count("/.") <= path.count("/.")]


def _files_below(fs: AbstractFileSystem, entries: list[Info], output: str) -> Iterator[Info]:
    """fsspec's own walk skips, in silence, the folders that it cannot read or that are links."""
    for entry in sorted(entries, key=lambda entry: entry["name"]):
        name = entry["name"]
        if posixpath.basename(name).startswith(".") or f"{name}/".startswith(f"{output}/"):
            continue
        info = fs.info(name) if entry.get("islink") else entry
        if info["type"] == "directory":
            yield from _files_below(fs, fs.ls(name, detail=True), output)
        else:
            yield info


def _file(info: Info) -> File:
    return File(info["name"], info["size"], str(info["mtime"]))
