"""From the inputs that a user names to the files of the corpus, in a stable order."""

import errno
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from glob import has_magic
from hashlib import file_digest
from io import RawIOBase
from typing import NamedTuple, cast

from shardmill.broker.errors import UsageError
from shardmill.broker.folder_names import ERRORS, MANIFEST, OWNER, WORK, is_upload
from shardmill.broker.specs import Spec
from shardmill.broker.wording import printable, some_of, this_worker
from shardmill.tasks.corpus.files import HASHED, File, Info, version_in
from shardmill.tasks.corpus.formats import format_of, formats_read_by
from shardmill.tasks.storage.confinement import confine
from shardmill.tasks.storage.faults import raise_if_passing
from shardmill.tasks.storage.filesystems import (
    canonical,
    exists,
    is_local,
    lies_in,
    locate,
    open_input,
)
from shardmill.tasks.storage.links import glob, leads_back

_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata", "__MACOSX")

#: Picks the files that stand for an earlier job's output folder, given its URL and its results.
Choice = Callable[[str, Sequence[str]], list[str]]


class Listing(NamedTuple):
    files: list[File]
    #: Files in a folder, or matched by a glob, whose name tells no format that we read.
    passed_over: list[str]


def list_files(inputs: Iterable[str], output: str | None, spec: Spec) -> Listing:
    """List a corpus's files, each once.

    Inputs keep their order, and within one, files go by name.
    """
    if spec.input_format not in (None, "jsonl", *formats_read_by(spec)):
        raise UsageError(
            f"{spec.job} reads no format {spec.input_format}. "
            f"Give --input-format one of: {', '.join(formats_read_by(spec))}."
        )
    files: dict[str, File] = {}
    passed_over: dict[str, None] = {}
    for url in inputs:
        found = files_at(url, output)
        usable = {f.path: f for f in found if spec.input_format or spec.reads(format_of(f.path)[0])}
        others = [file.path for file in found if file.path not in usable]
        if others and not usable:
            raise UsageError(
                f"The name of {some_of(others)} tells no format that {spec.job} reads. "
                f"Give --input-format, one of: {', '.join(formats_read_by(spec))}."
            )
        if not usable and is_upload(url):
            raise UsageError(
                "The job's records are no longer in its output folder. Submit them again."
            )
        if not usable and posixpath.basename(url) not in _MARKERS:
            raise UsageError(
                f"No file matches {url}. Name files, folders or globs that {this_worker()} sees."
            )
        files |= usable
        passed_over |= dict.fromkeys(others)
    # A glob, or the shell, may have picked files out of a job's output folder.
    for folder in {posixpath.dirname(path) for path in files if "/part-" in path}:
        if _results_in(folder) is not None:
            for name in (ERRORS, MANIFEST):
                files.pop(f"{folder}/{name}", None)
    for path in files:
        if path != printable(path):
            raise UsageError(f"The name of {path} is not UTF-8. Rename the file.")
    return Listing(list(files.values()), list(passed_over))


def _only_parts(url: str, results: Sequence[str]) -> list[str]:
    return [name for name in results if name.startswith("part-")]


def files_at(url: str, output: str | None, choose: Choice = _only_parts) -> list[File]:
    """Return the files that one path, folder or glob names, leaving out the job's own `output`."""
    return list(_Walk(url, output, choose))


def _results_in(url: str) -> list[str] | None:
    """Return the files that the job in this output folder made, or None for any other folder."""
    fs, folder = locate(url)
    confine(f"{url}/{MANIFEST}")
    if exists(fs, f"{folder}/{OWNER}"):
        raise UsageError(f"{url} holds the output of a job that is not finished. Finish it first.")
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        manifest = json.loads(fs.cat_file(f"{folder}/{MANIFEST}"))
        if "shardmill" in manifest["versions"]:
            return list(manifest["files"])
    return None


class _Walk:
    """Iterates over one input's files. fsspec's walk would skip links and unreadable folders."""

    def __init__(self, url: str, output: str | None, choose: Choice) -> None:
        self._fs, self._root = locate(url)
        self._scheme = url.rstrip("/").removesuffix(self._root.rstrip("/")) if "://" in url else ""
        self._output, self._choose = output and canonical(output), choose
        self._is_in_output = cache(self._lies_in_output)

    def __iter__(self) -> Iterator[File]:
        fs, root = self._fs, self._root
        if (info := self._info(root)) is None:
            matches = glob(fs, root) if has_magic(root) else {}
            # As in a shell, a wildcard does not lead into a hidden folder.
            visible = (
                each for name, each in matches.items() if name.count("/.") <= root.count("/.")
            )
            return self._entries(visible)
        if info["type"] != "directory":
            if posixpath.basename(root) in _MARKERS:
                return iter([])
            return iter([self._file(root, info)])
        if self._is_in_output(root):
            raise UsageError(
                f"The job would replace its own input {self._scheme}{root}. "
                "Give another folder as the output."
            )
        return self._folder(root)

    def _folder(self, path: str) -> Iterator[File]:
        listed = self._fs.ls(path, detail=True)
        entries = {
            posixpath.basename(e["name"]): e for e in listed if e["name"].rstrip("/") != path
        }
        url = self._scheme + path
        if {WORK, MANIFEST} & entries.keys() and (results := _results_in(url)) is not None:
            parts = self._choose(url, results)
            if missing := [name for name in parts if name not in entries]:
                raise UsageError(f"{url} has lost {some_of(missing)}. Run its job anew.")
            return self._entries([entries[name] for name in parts])
        return self._entries(entries.values())

    def _entries(self, entries: Iterable[Info]) -> Iterator[File]:
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            path = entry["name"].rstrip("/")
            folder, name = posixpath.split(path)
            if name.startswith(".") or name in _MARKERS or self._is_in_output(folder):
                continue
            url = self._scheme + path
            confine(url)
            info = self._info(path) if entry.get("islink") else entry
            if info and info["type"] != "directory":
                yield self._file(path, info)
            elif self._is_in_output(path):  # A link to the output is broken until the job starts.
                continue
            elif info is None:
                raise UsageError(f"{url} is a broken link. Repair or remove it.")
            elif entry.get("islink") and is_local(self._fs) and leads_back(path):
                raise _loop_of_links(url)
            else:
                yield from self._folder(path)

    def _info(self, path: str) -> Info | None:
        """Return the details of a file or of a link's target, or None if there is no such file."""
        try:
            return dict(self._fs.info(path))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise_if_passing(error)
            return None
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise _loop_of_links(self._scheme + path) from None
            raise

    def _lies_in_output(self, folder: str) -> bool:
        return bool(self._output and lies_in(canonical(self._scheme + folder), self._output))

    def _file(self, path: str, info: Info) -> File:
        url = self._scheme + path
        if info["type"] != "file" or info["size"] is None:
            raise UsageError(f"{url} is a pipe, or has no known size. Save it as a file first.")
        version = version_in(info, url)
        if not version and not is_upload(url):
            with open_input(url) as file:
                version = HASHED + file_digest(cast(RawIOBase, file), "sha256").hexdigest()
        return File(url, info["size"], version, commit=self._commit)

    @cached_property
    def _commit(self) -> str:
        if self._scheme != "hf://":
            return ""
        from shardmill.tasks.storage.hub import commit_of_url

        return commit_of_url(self._scheme + self._root)


def _loop_of_links(url: str) -> UsageError:
    return UsageError(f"{url} is a loop of links: it leads back to itself. Remove it.")
