"""Phrases that messages are built from."""

import os
import socket
from collections.abc import Sequence

_SHOWN = 5


def some_of(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []
    return printable(separator.join([*items[:_SHOWN], *more]))


def either(names: Sequence[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def gist_of(error: BaseException) -> str:
    """Return a library's message, to stand inside one of ours."""
    return str(error).strip().partition("\n")[0].partition(" (Request ID")[0].rstrip(". ")


def printable(text: str) -> str:
    """Escape what is not Unicode, as in some file names, so that a message can hold the text."""
    return text.encode(errors="backslashreplace").decode()


#: The variable in which a worker's supervisor tells its processes the worker's name.
WORKER_NAME = "SHARDMILL_WORKER_NAME"


def this_worker() -> str:
    return f"the worker {os.environ.get(WORKER_NAME) or socket.gethostname()}"
