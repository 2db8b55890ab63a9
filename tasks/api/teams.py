"""A unit that needs several slots at once, for work that does not fit one process."""

from typing import Protocol


class Team(Protocol):
    #: The member with rank 0 runs the unit itself, and is the only one that writes.
    rank: int
    size: int

    def exchange(self, message: bytes | memoryview) -> list[bytes]:
        """Wait for every member's message, and return them by rank."""


class Alone:
    rank, size = 0, 1

    def exchange(self, message: bytes | memoryview) -> list[bytes]:
        return [bytes(message)]
