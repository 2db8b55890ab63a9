"""The requests that wait for a server, from all units and calls of `run` in this process.

    a unit's thread        the process's event loop
    Caller.submit ──▶ Backlog ──▶ a Server takes one when it has room
    Caller.work   ◀────────────── its result

So requests stay in flight from one batch, shard or job to the next.
"""

import asyncio
import resource
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, Self, TypeVar

from shardmill.tasks.api import JobFailed, Notify, ShardmillError
from shardmill.tasks.jobs.neural.engines.concurrency import FIRST_LIMIT, MOST
from shardmill.tasks.jobs.neural.llm.requests import Request, Result

Value = TypeVar("Value")

_WAIT_SECONDS = 0.1
_PATIENCE_SECONDS = 10  # Of `run`, with a server that is down.
_OPEN_FILES = 16 * MOST


_STARTING = Lock()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # Each request in flight has a socket.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


def event_loop() -> asyncio.AbstractEventLoop:
    with _STARTING:
        return _start_loop()


def in_loop(work: Coroutine[Any, Any, Value]) -> Value:
    return asyncio.run_coroutine_threadsafe(work, event_loop()).result()


@dataclass(slots=True)
class Call:
    """One request, until it has its result."""

    caller: "Caller"
    key: bytes
    request: Request
    #: Its turn. It keeps that when it is sent again.
    number: int
    tries: int = 0
    strikes: float = 0
    #: How many replies its server had given at its last failure.
    replies_then: int = -1

    def end(self, result: Result | ShardmillError) -> None:
        self.caller.results.put((self.key, result))


class Backlog:
    """Calls of `run` go first, and the others in the order in which they came."""

    def __init__(self) -> None:
        self.callers: set[Caller] = set()
        #: By each server, its limit on requests in flight, and why it takes none if it does not.
        self.limits: dict[object, float] = {}
        self.outages: dict[object, Outage] = {}
        self._queue = asyncio.PriorityQueue[tuple[bool, int, Call]]()
        self._numbers, self._on_their_way = count(), list[int]()

    @property
    def is_short(self) -> bool:
        """Whether fewer calls wait than the servers have in flight."""
        waiting = sum(self._on_their_way) + self._queue.qsize()
        return waiting < max(sum(self.limits.copy().values()), FIRST_LIMIT)

    def add(self, caller: "Caller", requests: Mapping[bytes, Request]) -> None:
        """Add calls from another thread than the loop's."""
        calls = [Call(caller, *each, next(self._numbers)) for each in requests.items()]

        def arrive() -> None:
            for call in calls:
                self.put(call)
            self._on_their_way.remove(len(calls))

        self._on_their_way.append(len(calls))
        event_loop().call_soon_threadsafe(arrive)

    def put(self, call: Call) -> None:
        self._queue.put_nowait((not call.caller.is_urgent, call.number, call))

    async def take(self) -> Call:
        while (call := (await self._queue.get())[-1]).caller not in self.callers:
            pass
        return call

    def fail_all(self, error: ShardmillError) -> None:
        for caller in self.callers.copy():
            caller.results.put((b"", error))
            self.callers.discard(caller)


@dataclass(frozen=True)
class Outage:
    description: str
    #: Whether it will end by itself, as a server's start does.
    is_planned: bool = False


@dataclass(eq=False)
class Caller:
    """The engine, as one unit or one call of `run` sees it. Leaving it withdraws its requests."""

    backlog: Backlog
    model: str
    #: Tells a job's user of an outage. `run` has none: it goes first, and does not wait long.
    notify: Notify | None
    #: Makes a request fit for the servers, or raises `ValueError`.
    adapt: Callable[[Request], Request] = lambda request: request
    results: SimpleQueue[tuple[bytes, Result | ShardmillError]] = field(default_factory=SimpleQueue)
    #: Its requests in flight. Only the loop touches them.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    #: Why the first of them that failed many times did.
    setback: str = ""
    _told: set[str] = field(default_factory=set)
    _last_well: float = field(default_factory=time.monotonic)

    def __enter__(self) -> Self:
        self.backlog.callers.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.backlog.callers.discard(self)
        event_loop().call_soon_threadsafe(self._cancel)

    @property
    def is_urgent(self) -> bool:
        return self.notify is None

    @property
    def has_room(self) -> bool:
        return self.is_urgent or self.backlog.is_short

    def submit(self, requests: Mapping[bytes, Request]) -> None:
        adapted = {}
        for key, request in requests.items():
            try:
                adapted[key] = self.adapt(request)
            except ValueError as error:
                self.results.put((key, error))
        self.backlog.add(self, adapted)

    def work(self, done: Callable[[bytes, Result], None]) -> None:
        try:
            ended = [self.results.get(timeout=_WAIT_SECONDS)]
        except Empty:
            self._mind_outages()
            return
        ended += [self.results.get() for _ in range(self.results.qsize())]
        for key, result in sorted(ended, key=lambda each: isinstance(each[1], ShardmillError)):
            if isinstance(result, ShardmillError):
                raise result
            done(key, result)

    def _mind_outages(self) -> None:
        outages = list(self.backlog.outages.copy().values())
        if all(outage.is_planned for outage in outages):
            self._last_well = time.monotonic()
        elif self.is_urgent and time.monotonic() - self._last_well > _PATIENCE_SECONDS:
            raise JobFailed(outages[0].description)
        notices = {f"{outage.description} The job waits for it." for outage in outages}
        if self.setback:
            notices.add(f"{self.setback} It is sent again.")
        for notice in notices - self._told:
            self._told.add(notice)
            if self.notify:
                self.notify(notice)

    def _cancel(self) -> None:
        for task in self.tasks:
            task.cancel()
