"""A job's output folder, which is its durable record.

OUT/manifest.json         written last: the job is finished
OUT/_work/owner           the id of the one run that may write here
OUT/_work/plan.json
OUT/_work/model           the job's tokenizer, so that every worker has the same
OUT/_work/count-7.done    a unit's receipt, beside the files that it made
OUT/_work/.3fa9c1         a staged file, which gets its real name when it is complete
OUT/.records/             the records that a client sent in place of files
"""

import os
import posixpath
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from secrets import token_hex
from typing import BinaryIO, TypeVar, cast

from pydantic import BaseModel

from shardmill.broker.errors import JobFailed
from shardmill.broker.questions import UPLOADS
from shardmill.tasks.storage import confine, is_local, locate

WORK = "_work"
OWNER = f"{WORK}/owner"
PLAN = f"{WORK}/plan.json"
MODEL = f"{WORK}/model"
INDEX = f"{WORK}/index.json"
ERRORS = "errors.jsonl"
MANIFEST = "manifest.json"
REPORT = "report.html"
REPORT_MARK = "shardmill report"

Document = TypeVar("Document", bound=BaseModel)


def work_file(stage: str, number: int, kind: str) -> str:
    return f"{WORK}/{stage}-{number}.{kind}"


class OutputFolder:
    """The folder as one run of a job sees it. Names are relative to it."""

    def __init__(self, url: str, run: str) -> None:
        self.url, self.run = url, run
        self._fs, self._root = locate(url)

    def is_file(self) -> bool:
        """Whether a file stands where the folder would, or one above it."""
        above = map(str, PurePosixPath(self._root).parents) if is_local(self._fs) else ()
        return any(map(self._fs.isfile, [self._root, *above]))

    def names(self, folder: str = "") -> list[str]:
        """What it holds, but for hidden files: those are staged, or such as .DS_Store."""
        path = self._path(folder).rstrip("/")
        if not self._fs.isdir(path):
            return []
        paths = {entry.rstrip("/") for entry in self._fs.ls(path, detail=False)} - {path}
        names = map(posixpath.basename, paths)
        return sorted(name for name in names if not name.startswith(".") and name != "lost+found")

    def present(self, names: Collection[str]) -> set[str]:
        """Those of these files that it holds."""
        folders = {posixpath.dirname(name) for name in names}
        return {posixpath.join(f, name) for f in folders for name in self.names(f)}.intersection(
            names
        )

    def has(self, name: str) -> bool:
        return bool(self._fs.exists(self._path(name)))

    def has_our_report(self) -> bool:
        with suppress(FileNotFoundError), self.open(REPORT) as file:
            return REPORT_MARK.encode() in file.read(500)
        return False

    def stamp(self, name: str) -> str | None:
        """Changes when the file does. None if there is no such file."""
        with suppress(FileNotFoundError):
            return str(self._fs.info(self._path(name)))
        return None

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, self._fs.open(self._path(name)))

    def read(self, name: str) -> bytes:
        return bytes(self._fs.cat_file(self._path(name)))

    def load(self, name: str, kind: type[Document]) -> Document:
        return kind.model_validate_json(self.read(name))

    def store(self, name: str, document: BaseModel, *, indent: int | None = None) -> None:
        self.write(name, document.model_dump_json(indent=indent).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Write a file that appears whole or not at all, and only while this run is the owner."""
        return self._staged(name, WORK, (lambda: None) if name == OWNER else self.check_owner)

    @contextmanager
    def _staged(self, name: str, within: str, check: Callable[[], None]) -> Iterator[BinaryIO]:
        staged = self._path(f"{within}/.{token_hex(8)}")
        try:
            with self._fs.open(staged, "wb") as file:
                yield file
                if is_local(self._fs):  # Else a power cut could leave the name without the content.
                    file.flush()
                    os.fsync(file.fileno())
            check()
            if is_local(self._fs):
                if "/" in name and not name.startswith(within):
                    self._fs.makedirs(self._path(posixpath.dirname(name)), exist_ok=True)
                self._fs.mv(staged, self._path(name))
            else:  # There, `mv` would take a name with brackets for a glob.
                self._fs.cp_file(staged, self._path(name))
        finally:
            with suppress(OSError):
                self._fs.rm_file(staged)

    def take_over(self) -> None:
        """Become the owner. From now on, no unit of an earlier run can commit."""
        if not self._fs.async_impl:  # An object store has no folders, and would make a bucket.
            self._fs.makedirs(self._path(WORK), exist_ok=True)
        self.write(OWNER, self.run.encode())

    def is_ours(self) -> bool:
        with suppress(FileNotFoundError):
            return self.read(OWNER) == self.run.encode()
        return False

    def check_owner(self) -> None:
        if not self.is_ours():
            raise JobFailed(
                f"Another run has taken over {self.url}, or its {WORK} folder was removed. "
                "Let one job at a time write there."
            )

    def remove(self, names: Iterable[str]) -> None:
        """Remove files, in this order, as the owner."""
        self.check_owner()
        for name in names:
            with suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name))
            if "/" in name and not name.startswith(WORK) and is_local(self._fs):
                with suppress(OSError):  # It is not empty yet.
                    self._fs.rmdir(self._path(posixpath.dirname(name)))

    def work_files(self) -> list[str]:
        """All but the owner and the plan. Receipts come first, to be removed before their files."""
        names = {f"{WORK}/{name}" for name in self.names(WORK)} - {OWNER, PLAN}
        return sorted(names, key=lambda name: not name.endswith(".done"))

    def store_upload(self, name: str, content: bytes) -> None:
        """No run owns the folder yet. The name tells the content, so any whole file is right."""
        if not self._fs.async_impl:
            self._fs.makedirs(self._path(UPLOADS), exist_ok=True)
        with self._staged(name, UPLOADS, lambda: None) as file:
            file.write(content)

    def remove_uploads(self, urls: Container[str], *, and_abandoned: bool = False) -> None:
        """Others may be those of a client that is still sending, unless they are a day old."""
        with suppress(OSError):
            for name in (f"{UPLOADS}/{name}" for name in self.names(UPLOADS)):
                path = self._path(name)
                if f"{self.url}/{name}" in urls or (and_abandoned and self._age_of(path).days):
                    self._fs.rm_file(path)
            if not self._fs.async_impl:
                self._fs.rmdir(self._path(UPLOADS))

    def remove_work(self) -> None:
        self.remove([*self.work_files(), PLAN])
        with suppress(OSError):  # A stale unit may be staging a file. It will find no owner.
            for path in self._fs.ls(self._path(WORK), detail=False):
                self._fs.rm_file(path)
            if not self._fs.async_impl:
                self._fs.rmdir(self._path(WORK))

    def _age_of(self, path: str) -> timedelta:
        age: timedelta = datetime.now(UTC) - self._fs.modified(path)
        return max(age, timedelta())

    def _path(self, name: str) -> str:
        confine(posixpath.join(self.url, name))  # A link in the folder may lead out of it.
        return posixpath.join(self._root, name)
