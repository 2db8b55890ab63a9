"""Whether the run that owns an output folder still lives, although our broker does not know it.

It is then another local command's, or another cluster's. Its units rewrite a file every second or
so, and whoever wants the folder watches that for the length of a lease. So no clock is compared.
"""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import psutil

from shardmill.broker.folder_names import ALIVE
from shardmill.broker.wording import WORKER_NAME
from shardmill.tasks.output.folder import OutputFolder


def new_heartbeat() -> bytes:
    """Return a fresh heartbeat: a random nonce, the supervisor's pid and the machine."""
    supervisor = os.environ.get(WORKER_NAME, "").partition("@")[0] or os.getpid()
    return f"{token_hex(4)} {supervisor} {_machine()}".encode()


def shows_life(folder: OutputFolder, seconds: float, notify: Callable[[str], None]) -> bool:
    first = folder.read_if_there(ALIVE)
    if not first or _has_ended(first):
        return False
    notify(f"Another run has been writing to {folder.url}. Looking whether it has stopped.")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if (now := folder.read_if_there(ALIVE)) != first:
            return now is not None
    return False


def _has_ended(heartbeat: bytes) -> bool:
    """Return whether a heartbeat's supervisor ran on this machine and has ended."""
    _, supervisor, machine = heartbeat.decode().split(" ", 2)
    if machine != _machine():
        return False
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(supervisor)).status() == psutil.STATUS_ZOMBIE
    return True


def _machine() -> str:
    """Return the host's name and its pid namespace.

    Containers may share the name, but not the pids.
    """
    return f"{socket.gethostname()} {Path('/proc/self/ns/pid').resolve().name}"
