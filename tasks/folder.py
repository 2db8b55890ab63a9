"""A job's output folder, which is its durable record.

OUT/manifest.json         written last: the job is finished
OUT/_work/owner           the id of the one run that may write here
OUT/_work/plan.json
OUT/_work/count-7.done    a unit's receipt, beside the files that it made
OUT/_work/.3fa9c1         a staged file, which gets its real name when it is complete
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import BinaryIO, TypeVar, cast

from fsspec.core import url_to_fs
from pydantic import BaseModel

from shardmill.broker.errors import JobFailed

WORK = "_work"
OWNER = f"{WORK}/owner"
PLAN = f"{WORK}/plan.json"
ERRORS = "errors.jsonl"
MANIFEST = "manifest.json"

Document = TypeVar("Document", bound=BaseModel)


def work_file(stage: str, number: int, kind: str) -> str:
    return f"{WORK}/{stage}-{number}.{kind}"


class OutputFolder:
    """The folder as one run of a job sees it. Names are relative to it."""

    def __init__(self, url: str, run: str) -> None:
        self.url, self.run = url, run
        self._fs, self._root = url_to_fs(url)

    def is_file(self) -> bool:
        return bool(self._fs.isfile(self._root))

    def names(self, folder: str = "") -> list[str]:
        """What it holds, but for hidden files: those are staged, or such as .DS_Store."""
        if not self._fs.isdir(self._path(folder)):
            return []
        names = map(posixpath.basename, self._fs.ls(self._path(folder), detail=False))
        return sorted(name for name in names if not name.startswith(".") and name != "lost+found")

    def has(self, name: str) -> bool:
        return bool(self._fs.exists(self._path(name)))

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, self._fs.open(self._path(name)))

    def load(self, name: str, kind: type[Document]) -> Document:
        return kind.model_validate_json(self._fs.cat_file(self._path(name)))

    def store(self, name: str, document: BaseModel, *, indent: int | None = None) -> None:
        with self.create(name) as file:
            file.write(document.model_dump_json(indent=indent).encode() + b"\n")

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """Write a file that appears whole or not at all, and only while this run is the owner."""
        staged = self._path(f"{WORK}/.{token_hex(8)}")
        try:
            with self._fs.open(staged, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # Else a power cut could keep a receipt and lose its file.
            if name != OWNER:
                self.check_owner()
            self._fs.mv(staged, self._path(name))
        except BaseException:
            with suppress(OSError):
                self._fs.rm_file(staged)
            raise

    def take_over(self) -> None:
        """Become the owner. From now on, no unit of an earlier run can commit."""
        self._fs.makedirs(self._path(WORK), exist_ok=True)
        with self.create(OWNER) as file:
            file.write(self.run.encode())

    def check_owner(self) -> None:
        with suppress(FileNotFoundError):
            if self._fs.cat_file(self._path(OWNER)) == self.run.encode():
                return
        raise JobFailed(
            f"Another run has taken over {self.url}, or its {WORK} folder was removed. "
            "Let one job at a time write there."
        )

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def empty_work(self) -> None:
        """Remove all work files but the owner and the plan. Receipts go before their files."""
        names = {f"{WORK}/{name}" for name in self.names(WORK)} - {OWNER, PLAN}
        for name in sorted(names, key=lambda name: not name.endswith(".done")):
            self.remove(name)

    def remove_work(self) -> None:
        self.empty_work()
        self.remove(PLAN)
        # A stale unit may be staging a file just now. It will find no owner, and remove it.
        with suppress(OSError):
            self._fs.rm(self._path(WORK), recursive=True)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name)
