"""From a path or a URL to its file system."""

import os

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from shardmill.broker import extras
from shardmill.broker.errors import UsageError

_LOCAL = LocalFileSystem()


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The file system, and the path within it."""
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
