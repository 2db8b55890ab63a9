"""Keep a worker's jobs inside its --root."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from shardmill.broker.errors import UsageError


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


def real_path(url: str) -> str:
    """The same for all of a local file's names."""
    return url if "://" in url else os.path.realpath(url)
