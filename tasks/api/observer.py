"""What a running unit may ask of its worker."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from shardmill.broker.ledger.status import Capacity
from shardmill.tasks.api.teams import Team


class Trail(Protocol):
    """Where a unit's earlier workers were lost, and a way to tell where this one is."""

    @property
    def losses(self) -> Mapping[str, int]: ...

    def at(self, place: str) -> AbstractContextManager[None]: ...


class Observer(Trail, Protocol):
    def progress(self, done: int) -> None:
        """The unit has done this much, in its stage's measure. Raises if the unit should stop."""

    def saved(self) -> None:
        """Another attempt would go on from here."""

    def notify(self, text: str) -> None:
        """Tell the user something now."""

    def workers(self) -> list[Capacity]:
        """Those that serve the unit's queue."""

    def team(self, size: int, patience: float) -> AbstractContextManager[Team]:
        """Lead this many slots, if they come within these seconds. Else raise `SlotsTaken`."""
