"""How many slots this machine, or this container, can carry."""

import gc
import os
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

_BYTES_PER_SLOT = 1 << 30
#: A batch of records is thousands of young objects, which are no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_CGROUP = Path("/sys/fs/cgroup")


def default_slots(cgroup: Path = _CGROUP) -> int:
    """Return the cores, as memory allows."""
    free = min(psutil.virtual_memory().available, memory(cgroup))
    return max(min(cores(cgroup), free // _BYTES_PER_SLOT), 1)


def cores(cgroup: Path = _CGROUP) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # No such file, or "max": no limit.
        quota, period = (cgroup / "cpu.max").read_text().split()
        return min(count or 1, ceil(int(quota) / int(period)))
    return count or 1


def memory(cgroup: Path = _CGROUP) -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int((cgroup / "memory.max").read_text()))
    return total


def keep_libraries_to_one_thread() -> None:
    """Keep libraries' threads from competing with the slots. Call this before importing NumPy."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def settle_collector() -> None:
    """Have the garbage collector leave all that is loaded alone, and its shared pages too."""
    gc.freeze()
    gc.enable()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
