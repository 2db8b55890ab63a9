"""From a path or a URL to its file system."""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from shardmill.broker import extras
from shardmill.broker.errors import UsageError

_LOCAL = LocalFileSystem()


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The file system, and the path within it."""
    confine(url)
    if url.startswith("nltk:"):
        extras.require("annotate")
        from shardmill.tasks.corpus.nltk_files import NltkFileSystem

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
    return fs, path


def confine(url: str | Path) -> None:
    """Refuse what lies outside the worker's --root, once links and ".." are followed."""
    if not (roots := os.environ.get("SHARDMILL_ROOT", "").splitlines()):
        return
    name = str(url)
    is_url = "://" in name or name.startswith("nltk:")
    # A server may resolve dots and escapes in its own way, and "::" chains a second URL.
    is_odd = "::" in name or ".." in re.split(r"[/\\]", unquote(name))
    is_odd = is_odd if is_url else not name.startswith("/")  # fsspec expands "~" and "file:".
    place = f"{name if is_url else os.path.realpath(name)}/"
    if is_odd or not any(place.startswith(real_path(root).rstrip("/") + "/") for root in roots):
        raise UsageError(
            f"{name} is outside what the workers may use, or links there. "
            f"Give a place below {' or '.join(roots)}."
        )


def confine_folder(folder: Path) -> None:
    """One that a library will read by itself, such as a model's."""
    confine(folder)
    for path in folder.rglob("*") if os.environ.get("SHARDMILL_ROOT") else ():
        confine(path)


def exists(fs: AbstractFileSystem, path: str) -> bool:
    """fsspec's own takes any error for a no."""
    try:
        fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def listing(fs: AbstractFileSystem, folder: str) -> list[str]:
    """The names in a folder, if there is one."""
    try:
        paths = fs.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [posixpath.basename(path) for path in {p.rstrip("/") for p in paths} - {folder}]


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def real_path(url: str) -> str:
    """The same for all of a local file's names."""
    return url if "://" in url else os.path.realpath(url)


def read_text(url: str, option: str) -> str:
    """A small file that an option names, with "\\n" for every line end."""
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
