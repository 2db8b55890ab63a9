"""Run a task on many records at once, so that the engine is busy and nothing is asked twice."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import json
from msgspec.structs import replace

from shardmill.broker.specs import TOKEN_COUNTS
from shardmill.tasks.api import (
    Batch,
    Failure,
    Outcome,
    Record,
    ShardmillError,
    batches,
    checkpoint,
    current_journal,
    free_slot,
)
from shardmill.tasks.jobs.neural.llm.requests import (
    Completion,
    Engine,
    Request,
    Result,
    Steps,
    Task,
)

#: The records whose requests are sorted together.
BATCH = Batch(records=4096, size=4 << 20)

_encode = json.Encoder(enc_hook=attrgetter("digest")).encode
_decode = json.Decoder(Completion).decode


@dataclass(slots=True)
class _Run:
    """One record on its way."""

    item: Record | Failure
    steps: Steps | None = None
    #: The keys of its latest requests, and how many of those have no result yet.
    keys: Sequence[bytes] = ()
    missing: int = 0
    tokens: dict[str, int | None] = field(default_factory=lambda: dict.fromkeys(TOKEN_COUNTS, 0))
    outcome: Outcome = None


class Driver:
    """Equal requests share one result, which the unit's journal keeps over a kill."""

    def __init__(self, task: Task, engine: Engine, counted: Sequence[str]) -> None:
        """Each row gets the `counted` of its record's token counts."""
        self._task, self._engine, self._counted = task, engine, counted
        self._journal = current_journal()
        self._refused: dict[bytes, ValueError] = {}
        self._waiting: dict[bytes, list[_Run]] = {}
        self._unsent: list[tuple[bytes, bytes, Request]] = []
        self._started = self._ended = 0

    def outcomes(
        self, items: Iterable[Record | Failure]
    ) -> Iterator[tuple[Record | Failure, Outcome]]:
        """Yield each item with its outcome, in order. A slow one holds back no other's requests."""
        unread, has_more, runs = batches(items, BATCH), True, deque[_Run]()
        while has_more or runs:
            if has_more and self._engine.has_room:
                batch = next(unread, [])
                runs.extend(map(self._start, batch))
                has_more = bool(batch)
            self._send()
            if not has_more and self._engine.has_room:
                free_slot()
            if self._waiting or not self._engine.has_room:
                self._engine.work(self._done)
            checkpoint(self._ended / (self._started + 1))
            while runs and not runs[0].missing:
                run = runs.popleft()
                yield run.item, run.outcome

    def _start(self, item: Record | Failure) -> _Run:
        run = _Run(item)
        if isinstance(item, Record):
            self._started += 1
            run.steps = self._task(item)
            self._advance(run, None)
        return run

    def _advance(self, run: _Run, results: Any) -> None:
        """Take a record's steps until it has ended, or has to wait."""
        assert run.steps
        try:
            while not self._ask(run, run.steps.send(results)):
                results = self._results_of(run)
            return
        except StopIteration as end:
            run.outcome = end.value | {name: run.tokens[name] for name in self._counted}
        except ShardmillError:
            raise
        except Exception as error:
            run.outcome = ValueError(*error.args) if isinstance(error, ValueError) else error
            self._journal.reject(run.keys)
        self._ended += 1

    def _ask(self, run: _Run, requests: Sequence[Request]) -> int:
        """Queue those of a record's requests that nobody has made. Return how many it waits for."""
        texts = [_encode(replace(r, max_new_tokens=0) if r.limit_may_rise else r) for r in requests]
        run.keys = [blake2b(text, digest_size=16).digest() for text in texts]
        for text, key, request in zip(texts, run.keys, requests, strict=True):
            if key not in self._refused and self._journal.get(key) is None:
                if key not in self._waiting:
                    self._unsent.append((text, key, request))
                self._waiting.setdefault(key, []).append(run)
                run.missing += 1
        return run.missing

    def _send(self) -> None:
        """Submit the new requests sorted, so that the engine can reuse the prefixes they share."""
        if self._unsent:
            self._unsent.sort(key=itemgetter(0))
            self._engine.submit({key: request for _, key, request in self._unsent})
            self._unsent = []

    def _done(self, key: bytes, result: Result) -> None:
        if isinstance(result, ValueError):
            self._refused[key] = result
        else:
            self._journal.add(key, _encode(result))
        for run in self._waiting.pop(key):
            run.missing -= 1
            if not run.missing:
                self._advance(run, self._results_of(run))

    def _results_of(self, run: _Run) -> list[Result]:
        """Return the results of a record's latest requests, and count their tokens."""
        results = [
            self._refused.get(key) or _decode(self._journal.get(key) or b"") for key in run.keys
        ]
        for result in results:
            if isinstance(result, Completion):
                for name, total in run.tokens.items():
                    count = getattr(result, name)
                    run.tokens[name] = None if total is None or count is None else total + count
        return results
