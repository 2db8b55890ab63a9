"""A unit's journal: costly results that are stored as they come, so that none is made twice.

    OUT/.journal/generate-7.0    what unit 7 had after half a second
    OUT/.journal/generate-7.1    what came in the next half, and so on

An object store cannot append, hence the many files. Only the part is the commit, and the journal
then goes. That of a unit with failed records stays, in one file, for a retry. So it lies beside
the work folder, which a finished job no longer has.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property

from msgspec import msgpack

from shardmill.broker.folder_names import JOURNAL
from shardmill.tasks.api.checkpoints import listening
from shardmill.tasks.output.folder import OutputFolder
from shardmill.tasks.storage.faults import storage_errors

_SECONDS = 0.5


class Journal:
    """Values by their keys. New ones are stored at a checkpoint, twice a second."""

    def __init__(self, folder: OutputFolder | None = None, unit: str = "") -> None:
        """Without a folder, the journal is only in memory."""
        self._folder, self._unit = folder, unit
        self._unsaved: dict[bytes, bytes] = {}
        self._rejected: set[bytes] = set()
        self._files, self._saved, self._is_used = 0, time.monotonic(), False

    def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def add(self, key: bytes, value: bytes) -> None:
        self._entries[key] = self._unsaved[key] = value

    def reject(self, keys: Iterable[bytes]) -> None:
        """Mark the values that made a record fail, so that a retry makes them anew."""
        self._rejected.update(keys)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            with listening(self._save_if_due):
                yield
        except Exception:
            with suppress(Exception):  # The first error says more.
                self._save()
            raise
        finally:
            _CURRENT.reset(token)

    def keep_for_retry(self) -> None:
        if self._folder and self._is_used:
            kept = {key: value for key, value in self._entries.items() if key not in self._rejected}
            self._folder.write(self._name(0), msgpack.encode(kept))
            self._remove_from(1)

    def remove(self) -> None:
        self._remove_from(0)

    @cached_property
    def _entries(self) -> dict[bytes, bytes]:
        entries: dict[bytes, bytes] = {}
        with storage_errors():
            while self._folder and (stored := self._folder.read_if_there(self._name(self._files))):
                entries |= msgpack.decode(stored)
                self._files += 1
        self._is_used = True
        return entries

    def _save_if_due(self, share: float) -> None:
        if self._unsaved and time.monotonic() - self._saved >= _SECONDS:
            self._save()

    def _save(self) -> None:
        self._saved = time.monotonic()
        if self._folder and self._unsaved:
            with storage_errors():
                self._folder.write(self._name(self._files), msgpack.encode(self._unsaved))
            self._files, self._unsaved = self._files + 1, {}

    def _remove_from(self, first: int) -> None:
        """Remove files from the last one down, since reading ends at a gap."""
        if self._folder and self._files > first:
            self._folder.remove(map(self._name, reversed(range(first, self._files))))

    def _name(self, number: int) -> str:
        return f"{JOURNAL}/{self._unit}.{number}"


_CURRENT: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal:
    """Return the journal of the unit that this thread runs. A request gets an empty one."""
    return _CURRENT.get() or Journal()
