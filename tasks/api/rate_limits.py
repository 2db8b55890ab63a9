"""Limits on how much all workers of a cluster together may use of a service."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from shardmill.broker.address import Address
from shardmill.broker.errors import BrokerError
from shardmill.broker.link import AsyncLink

#: A worker that wakes this late may catch up. A minute counts as longer by as much.
_SLACK_MS = 100
_LONGEST_SLEEP = 0.25  # A correction may end the wait early.


class RateLimits:
    """Spreads the use evenly over each minute. All who give one `name` share its limits."""

    def __init__(self, name: str, per_minute: Mapping[str, int]) -> None:
        self._name, self._link = name, AsyncLink(Address.of_this_pool())
        self._costs = {measure: (60_000 + _SLACK_MS) / most for measure, most in per_minute.items()}

    async def spend(self, **amounts: float) -> None:
        """Wait until these amounts may be used. While the broker is away, none may."""
        while True:
            wait = _LONGEST_SLEEP
            with suppress(BrokerError):
                if not (wait := await self._book(amounts, is_correction=False) / 1000):
                    return
            await asyncio.sleep(min(wait, _LONGEST_SLEEP))

    async def correct(self, **amounts: float) -> None:
        """Book what was used beyond the amounts that were spent. It may be negative."""
        with suppress(BrokerError):
            await self._book(amounts, is_correction=True)

    async def _book(self, amounts: Mapping[str, float], *, is_correction: bool) -> int:
        costs = {
            name: cost * amounts[name] for name, cost in self._costs.items() if name in amounts
        }
        if not costs:
            return 0
        arguments = {"costs": costs, "slack": _SLACK_MS, "is_correction": is_correction}
        return int(await self._link.call("ledger/spend", self._name, **arguments))
