"""The models that a process keeps loaded. The one that was used longest ago leaves first."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from shardmill.tasks.api import Overloaded

Loaded = TypeVar("Loaded")


@dataclass
class _Entry(Generic[Loaded]):
    model: Loaded
    size: int
    users: int = 0


class ModelCache(Generic[Loaded]):
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._entries: dict[Hashable, _Entry[Loaded]] = {}

    @contextmanager
    def using(self, key: Hashable, size: int, load: Callable[[], Loaded]) -> Iterator[Loaded]:
        if (entry := self._entries.pop(key, None)) is None:
            self._make_room(size)
            entry = _Entry(load(), size)
        self._entries[key] = entry
        entry.users += 1
        try:
            yield entry.model
        finally:
            entry.users -= 1

    def drop_unused(self) -> bool:
        """Give the memory to a batch that needs it. Return whether there was any."""
        return self._drop_until(0)

    def _make_room(self, size: int) -> None:
        if size + sum(entry.size for entry in self._entries.values() if entry.users) > self._budget:
            raise Overloaded(
                "The model does not fit beside the one that is in use. Try again later, or give "
                "the worker a larger --model-memory."
            )
        self._drop_until(self._budget - size)

    def _drop_until(self, size: int) -> bool:
        before = len(self._entries)
        for key in [key for key, entry in self._entries.items() if not entry.users]:
            if sum(entry.size for entry in self._entries.values()) > size:
                del self._entries[key]
        if has_dropped := len(self._entries) < before:
            gc.collect()  # A network's modules refer to each other.
        return has_dropped
