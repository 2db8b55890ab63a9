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
    has_tricks = "::" in name or ".." in re.split(r"[/\\]", unquote(name))
    is_odd = has_tricks if is_url else not name.startswith("/")  # fsspec expands "~" and "file:".
    place = f"{name if is_url else os.path.realpath(name)}/"
    if is_odd or not any(place.startswith(real_path(root).rstrip("/") + "/") for root in roots):
        raise UsageError(
            f"{name} is outside what the workers may use, or links there. "
            f"Give a place below {' or '.join(roots)}."
        )


def confine_folder(folder: Path) -> None:
    """Confine a folder and all that it holds, since a library will read it by itself."""
    confine(folder)
    if os.environ.get("SHARDMILL_ROOT"):
        for path in folder.rglob("*"):
            confine(path)


def real_path(url: str) -> str:
    """Return one name for all of a local file's names. A URL stays as it is."""
    return url if "://" in url else os.path.realpath(url)
