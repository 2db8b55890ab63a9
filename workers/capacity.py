"""How many slots this machine, or this container, can carry."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

_BYTES_PER_SLOT = 1 << 30


def default_slots(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores, as memory allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, psutil.virtual_memory().available // _BYTES_PER_SLOT]
    with suppress(OSError, ValueError):  # No such file, or "max": no limit.
        quota, period = (cgroup / "cpu.max").read_text().split()
        limits.append(ceil(int(quota) / int(period)))
    with suppress(OSError, ValueError):
        limits.append(int((cgroup / "memory.max").read_text()) // _BYTES_PER_SLOT)
    return max(min(limits), 1)
