"""Keep one server busy from the backlog, and see each request through the server's faults.

A request that fails is sent again. A failure counts against it only if the server has answered
another request since. Where it has answered none, it is taken for down, and nothing is sent until
it completes a tiny test request. So an outage fails no record, and a bad record stalls no job.
"""

import asyncio
import logging
import random
import time
from collections.abc import Mapping
from contextlib import suppress

from shardmill.tasks.api import JobFailed, RateLimits, ShardmillError, UsageError, gist_of
from shardmill.tasks.jobs.neural.engines.backlog import Backlog, Call, Outage, event_loop
from shardmill.tasks.jobs.neural.engines.concurrency import Concurrency
from shardmill.tasks.jobs.neural.engines.connection import Connection
from shardmill.tasks.jobs.neural.engines.replies import Busy, Denied, Down, Fault, Late
from shardmill.tasks.jobs.neural.llm.requests import Completion, Request

log = logging.getLogger(__name__)

_MOST_STRIKES = 8
_TRIES_BEFORE_A_TEST, _TRIES_BEFORE_A_NOTICE = 3, 5
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_WHILE_DOWN = 0.25, 8, 2
_BYTES_PER_TOKEN = 3  # Too few for most text, so the estimate is rather too high.
_PROMPT_TOKENS_PER_STEP = 16  # Roughly as many are read in the time that writing one takes.


class Server:
    def __init__(
        self, connection: Connection, backlog: Backlog, per_minute: Mapping[str, int]
    ) -> None:
        """`per_minute` has the cluster's limits on "requests" and "tokens", where there are any."""
        self.connection, self._backlog = connection, backlog
        self._limits = RateLimits(connection.url, per_minute) if per_minute else None
        self._tokens_per_minute = per_minute.get("tokens", 0)
        self._concurrency, self._places_taken, self._has_room = Concurrency(), 0, asyncio.Event()
        self.replies = self.failed_looks = 0
        self._is_up = self._needs_test = False
        self._feeding = asyncio.run_coroutine_threadsafe(self._feed(), event_loop())

    async def close(self) -> None:
        self._feeding.cancel()
        await self.connection.close()

    async def revive(self) -> None:
        """Do what can be done for a server that is not up. Raise `ShardmillError` to give up."""

    def outage_of(self, fault: Fault) -> Outage:
        return Outage(f"{self.connection.url} does not answer ({fault}).")

    async def _feed(self) -> None:
        while True:
            self._backlog.limits[self] = self._concurrency.limit
            while self._places_taken >= int(self._concurrency.limit):
                self._has_room.clear()
                await self._has_room.wait()
            call = await self._backlog.take()
            if not self._is_up:
                self._backlog.put(call)
                await self._look(call)
                continue
            await self._spend(call.request)
            if call.caller in self._backlog.callers:
                self._places_taken += 1
                call.caller.tasks.add(task := asyncio.create_task(self._try(call)))
                task.add_done_callback(call.caller.tasks.discard)
                task.add_done_callback(self._free_place)

    def _free_place(self, task: object) -> None:
        self._places_taken -= 1
        self._has_room.set()

    async def _try(self, call: Call) -> None:
        try:
            call.end(await self._complete_or_blame(call))
        except Fault as fault:
            await self._after(fault, call)
        except ValueError as error:
            self.replies += 1
            call.end(error)
        except Denied as denied:
            self._refuse_job(call, denied)
        except Exception as error:
            call.end(_as_failure(error))

    def _refuse_job(self, call: Call, denied: Denied) -> None:
        call.end(refusal_of(denied, self.connection.url))
        self._backlog.callers.discard(call.caller)

    async def _complete_or_blame(self, call: Call) -> Completion:
        """Complete a call. A denial that spares the test request is its record's own failure."""
        try:
            return await self._complete(call)
        except Denied as denied:
            if not denied.may_be_for_the_record:
                raise
            await self._test(call)
            raise ValueError(f"The server refused it ({denied}).") from None

    async def _test(self, call: Call) -> None:
        await self._spend(test := test_request(raw=call.request.raw, embeds=call.request.embeds))
        with suppress(ValueError):  # A refusal is an answer too.
            await self.connection.complete(test, call.caller.model)
        self.replies += 1

    async def _complete(self, call: Call) -> Completion:
        concurrency, request, started = self._concurrency, call.request, time.monotonic()
        concurrency.sent()
        try:
            completion = await self.connection.complete(request, call.caller.model)
        except (ValueError, Busy, Down, Denied):  # The server has not worked on it.
            await self._correct(request, 0)
            raise
        finally:
            concurrency.ended()
        self.replies += 1
        read, written = completion.prompt_tokens, completion.completion_tokens
        concurrency.answered(
            1 + (written or 0) + (read or 0) / _PROMPT_TOKENS_PER_STEP,
            may_grow=time.monotonic() - started < self.connection.reply_seconds / 4,
        )
        if read is not None and written is not None:
            await self._correct(request, read + written)
        return completion

    async def _after(self, fault: Fault, call: Call) -> None:
        """Wait, in the call's place among those in flight, and then put it back."""
        if isinstance(fault, Down):
            self._is_up = False
            self._backlog.put(call)
            return
        call.tries += 1
        if call.replies_then != self.replies:
            call.strikes, call.replies_then = call.strikes + fault.strikes, self.replies
        if call.strikes >= _MOST_STRIKES:
            call.end(ValueError(f"The server failed on it again and again ({fault})."))
            return
        if call.tries == _TRIES_BEFORE_A_NOTICE:
            call.caller.setback = call.caller.setback or f"A request keeps failing ({fault})."
        concurrency = self._concurrency
        if fault.is_overload:
            concurrency.refused()
        await asyncio.sleep(_pause(call.tries, _LONGEST_PAUSE, fault))
        if fault.is_overload:
            concurrency.give_up_place()
        is_suspect = isinstance(fault, Late) or call.tries >= _TRIES_BEFORE_A_TEST
        if is_suspect and call.replies_then == self.replies:
            self._is_up, self._needs_test = False, True
        self._backlog.put(call)

    async def _look(self, call: Call) -> None:
        """Look once whether the server is up, and pause if it is not."""
        try:
            await self.revive()
            await self.connection.list_models()
            if self._needs_test:
                await self._test(call)
        except Fault as fault:
            self.failed_looks += 1
            self._backlog.outages[self] = self.outage_of(fault)
            await asyncio.sleep(_pause(self.failed_looks, _LONGEST_PAUSE_WHILE_DOWN, fault))
            return
        except Denied as denied:
            self._refuse_job(call, denied)
        except Exception as error:
            self._backlog.fail_all(_as_failure(error))
        else:
            if self.failed_looks:  # It may be another server now.
                self._concurrency = Concurrency()
            self._is_up, self._needs_test = True, False
        self.failed_looks = 0
        self._backlog.outages.pop(self, None)

    async def _spend(self, request: Request) -> None:
        if self._limits:
            await self._limits.spend(requests=1, tokens=self._estimate(request))

    async def _correct(self, request: Request, tokens: int) -> None:
        if self._limits:
            await self._limits.correct(tokens=tokens - self._estimate(request))

    def _estimate(self, request: Request) -> float:
        """Return the most tokens that a request may take, but no more than a minute's."""
        prompt = len(f"{request.prompt}{request.tools or ''}".encode()) // _BYTES_PER_TOKEN
        return min(prompt + request.n * request.max_new_tokens, self._tokens_per_minute)


def test_request(*, raw: bool = False, embeds: bool = False) -> Request:
    return Request(prompt="Hi", raw=raw, embeds=embeds, max_new_tokens=1)


def refusal_of(denied: Denied, url: str) -> UsageError:
    advice = "Check the URL, and the workers' SHARDMILL_ENDPOINT_KEY."
    if denied.is_for_the_model:
        advice = "Check --model, and the URL, which usually ends with /v1."
    return UsageError(f"{url} refuses the job ({denied}). {advice}")


def _as_failure(error: Exception) -> ShardmillError:
    """Return an error for a caller's thread to raise. In the loop, nobody would see it."""
    if isinstance(error, ShardmillError):
        return error
    log.error("A request failed.", exc_info=error)
    return JobFailed(f"A request failed ({type(error).__name__}: {gist_of(error)}).")


def _pause(failures: int, longest: float, fault: Fault) -> float:
    """Return a pause that doubles with each failure, with jitter, after any `Retry-After`."""
    backoff = min(_FIRST_PAUSE * 2 ** min(failures - 1, 16), longest)
    return max(fault.retry_after, backoff / 2) + random.uniform(0, backoff / 2)
