"""How far a unit is, in its stage's measure."""

from collections.abc import Callable


class Progress:
    """A unit's progress. A record job reads a batch ahead of its work, so it has two figures.

    0 ─────────── batch start ───── shown ───── done ─────────── the shard's size
                  └──── the batch that was read ──┘
    """

    def __init__(self, report: Callable[[int], None]) -> None:
        """`report` tells the ledger, and raises if the unit should stop."""
        self._report = report
        self.done = self._shown = 0
        #: None unless the unit works in batches.
        self._batch_start: int | None = None

    def advance_to(self, done: int) -> None:
        """Say that this much is done, or has been read. Raises if the unit should stop."""
        self.done = done
        self._report(done if self._batch_start is None else self._shown)

    def advance_in_batch(self, share: float) -> None:
        """Say that this share of the current batch is done. Reading alone then no longer counts."""
        start = self._batch_start or 0
        self._shown = max(self._shown, start + int(share * (self.done - start)))
        self._batch_start = self.done if share == 1 else start
        self._report(self._shown)
