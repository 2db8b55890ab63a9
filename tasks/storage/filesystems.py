"""From a path or a URL to its file system."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from io import RawIOBase
from typing import Any, BinaryIO, cast

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from shardmill.broker.errors import UsageError
from shardmill.broker.install import extras
from shardmill.tasks.storage.confinement import confine, real_path
from shardmill.tasks.storage.faults import storage_errors

_LOCAL = LocalFileSystem()


def locate(url: str, *, is_pinned: bool = False) -> tuple[AbstractFileSystem, str]:
    """Return the file system, and the path within it.

    A URL that `is_pinned` names a commit, so what was listed there before still holds.
    """
    confine(url)
    if url.startswith("nltk:"):
        extras.require("annotate")
        from shardmill.tasks.storage.nltk_files import NltkFileSystem

        return NltkFileSystem(), url
    if "://" not in url:
        return _LOCAL, url
    if url.startswith(("s3://", "s3a://")):
        extras.require("s3")
    try:
        # A worker lives long, and others write to the same storage.
        fs, path = url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot open {url} ({error}). Give a path or an fsspec URL.") from error
    if not is_pinned:
        fs.invalidate_cache()  # The hub's file system keeps its listings whatever it is told.
    return fs, path


@contextmanager
def open_input(url: str, *, is_pinned: bool = False) -> Iterator[BinaryIO]:
    """Open a file for reading. Whatever goes wrong with its storage raises a `StorageError`."""
    fs, path = locate(url, is_pinned=is_pinned)
    with storage_errors():
        file = fs.open(path)
    with file:
        yield cast(BinaryIO, _GuardedFile(file))


class _GuardedFile(RawIOBase):
    """A file whose reads raise `StorageError`, so that no parser takes a fault for damage."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with storage_errors():
            return cast(bytes, self._file.read(size))

    def readinto(self, buffer: Any) -> int:
        with storage_errors():
            return cast(int, self._file.readinto(buffer))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move in the file.

        Errors pass as they are: a seek reads nothing, so its offset is to blame.
        """
        return cast(int, self._file.seek(offset, whence))

    def tell(self) -> int:
        return cast(int, self._file.tell())


def exists(fs: AbstractFileSystem, path: str) -> bool:
    """Return whether a path exists. fsspec's own `exists` takes any error for a no."""
    try:
        fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def listing(fs: AbstractFileSystem, folder: str) -> list[str]:
    """Return the names in a folder, if there is one."""
    try:
        paths = fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [posixpath.basename(path) for path in {p.rstrip("/") for p in paths} - {folder}]


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def canonical(url: str) -> str:
    """Return one name for all the ways to spell a place: through links, or as s3:// and s3a://."""
    if "://" not in url:
        return real_path(url)
    fs, path = url_to_fs(url, use_listings_cache=False)
    return real_path(path) if is_local(fs) else str(fs.unstrip_protocol(path)).rstrip("/")


def lies_in(place: str, folder: str) -> bool:
    """Return whether a place is this folder or below it. Both names are `canonical`."""
    return f"{place}/".startswith(f"{folder.rstrip('/')}/")


def read_text(url: str, option: str) -> str:
    """Read a small file that an option names, with "\\n" for every line end."""
    fs, path = locate(url)
    try:
        text: str = fs.read_text(path, encoding="utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(
            f"There is no file {url}. Give {option} one that the workers see."
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{url} is not in UTF-8. Save it so.") from None
    return text
