"""Keep a device's models within its memory, and recover when a batch does not fit."""

import ctypes
import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from shardmill.tasks.api import current_device
from shardmill.tasks.jobs.neural.models.cache import ModelCache
from shardmill.tasks.jobs.neural.models.tenancy import Tenancy

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # See mallopt(3).
_SIGNS_OF_NO_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    "ALLOC_FAILED",
    "Invalid buffer size",
)


def if_it_fits(work: Callable[[Item], Result], batch: Item) -> Result | None:
    """Return the work's result, or None if memory runs out even without any other model."""

    while True:
        try:
            return work(batch)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                leave_if_broken()
                raise
        if not free_memory():  # Out here, the error no longer holds on to the batch's tensors.
            return None


def is_out_of_memory(error: Exception) -> bool:
    """Return whether an error means no memory. Only CUDA's allocator has a type for that."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


def keep_freed_memory() -> None:
    """Make glibc keep some of what a layer has freed, so that the next needs no new pages."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def give_back_memory() -> None:
    """Make glibc return what is free. Else a dropped model stays in its thread's heap for good."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def too_large() -> ValueError:
    return ValueError("It does not fit into the device's memory, even alone.")


@cache
def loaded_models() -> ModelCache[Any]:
    return ModelCache(current_device().model_memory)


@cache
def tenancy() -> Tenancy:
    return Tenancy(current_device(), free_memory, is_vllm=False)


def free_memory() -> bool:
    """Drop the models that are not in use, and empty torch's cache.

    Return whether any had to go.
    """
    import torch

    has_dropped = loaded_models().drop_unused()
    give_back_memory()
    if (kind := current_device().kind) != "cpu":
        getattr(torch, kind).empty_cache()
    return has_dropped


def leave_if_broken() -> None:
    """End this process if CUDA has failed for good, so that no record takes the blame."""
    import torch

    try:
        if current_device().kind == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        log.exception("The GPU no longer works in this process.")
        os._exit(1)
