"""Call a user's function on records, and turn what it returns or raises into their outcomes."""

import time
from asyncio import CancelledError
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from traceback import walk_tb
from types import NoneType
from typing import Any

import numpy as np
from pydantic import BaseModel

from shardmill.tasks.api import (
    MAX_DEPTH,
    JobFailed,
    Outcome,
    Record,
    RecordFailed,
    ShardmillError,
    checkpoint,
)
from shardmill.tasks.jobs.map.blame import describe
from shardmill.tasks.jobs.map.source import UserSource
from shardmill.tasks.jobs.map.target import UserFunction

_CHECKPOINT_SECONDS = 0.1
_NESTED, _SCALARS = {dict, list}, {str, int, float, bool, NoneType}
#: What a user's code may raise. `asyncio.run` and `sys.exit` raise no `Exception`.
_RAISED = (Exception, SystemExit, CancelledError)


class _NoRow(ValueError):
    """A function has returned what cannot be a row."""


@dataclass(frozen=True)
class Caller:
    function: UserFunction
    source: UserSource

    def one_by_one(self, records: Sequence[Record]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        due = time.monotonic() + _CHECKPOINT_SECONDS
        for record in records:
            try:
                result = self.function(_copy(record.fields))
                outcomes.append(_row_of(result) if type(result) is dict else _outcome_of(result))
            except _RAISED as error:
                outcomes.append(self._failure(error))
            if time.monotonic() > due:
                checkpoint(len(outcomes) / (len(records) + 1))
                due = time.monotonic() + _CHECKPOINT_SECONDS
        return outcomes

    def as_batch(self, records: Sequence[Record]) -> list[Outcome]:
        """Call the function on a whole batch. If it raises, the runner halves the batch."""
        try:
            results = self.function([_copy(record.fields) for record in records])
            if isinstance(results, Iterator | tuple):
                results = list(results)
            if not isinstance(results, list) or len(results) != len(records):
                raise _miscounted(results, len(records))
        except _RAISED as error:
            raise self._failure(error) from None
        return list(map(self._item_of_batch, results))

    def _item_of_batch(self, result: Any) -> Outcome:
        try:
            return self._failure(result) if isinstance(result, Exception) else _outcome_of(result)
        except Exception as error:
            return self._failure(error)

    def _failure(self, error: BaseException) -> Exception:
        """Return why a record has failed. Raise what is about the job, or about the worker."""
        if isinstance(error, ShardmillError | MemoryError) and not isinstance(error, RecordFailed):
            raise error
        if _is_shutdown(error):
            raise error
        return ValueError(str(error) if isinstance(error, _NoRow) else describe(error, self.source))


def _is_shutdown(error: BaseException) -> bool:
    """Return whether Celery's signal handler has raised this, to end the process."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    return isinstance(error, SystemExit) and any(name.startswith("billiard") for name in modules)


def _copy(value: Any) -> Any:
    """Copy a record, since a function may change it and then be called on it again."""
    copy = value.copy()
    for key, item in enumerate(value) if type(value) is list else value.items():
        if type(item) in _NESTED:
            copy[key] = _copy(item)
    return copy


def _outcome_of(result: Any) -> Outcome:
    if result is None:
        return None
    if isinstance(result, dict) or not isinstance(result, list | tuple | Iterator):
        return _row_of(result)
    return list(map(_row_of, result))


def _row_of(result: Any) -> dict[str, Any]:
    row = _snapshot(result, MAX_DEPTH)
    if not isinstance(row, dict):
        raise _NoRow(
            f"The function gave a {type(result).__name__}. "
            "It must return a dict, None or a list of dicts."
        )
    own_id = row.get("id")
    if own_id is None or (isinstance(own_id, str) and not own_id):
        row.pop("id", None)  # As in a record, an empty id is none.
    return row


def _snapshot(value: Any, depth: int) -> Any:
    """Copy a result now, since it is written later: the function may reuse a list, or be lazy."""
    if depth == 0:
        raise _NoRow(f"Its row is nested over {MAX_DEPTH} deep.")
    if isinstance(value, dict):
        fields = dict(value)
        for name, item in value.items():
            if type(item) not in _SCALARS:
                fields[name] = _snapshot(item, depth - 1)
        return fields
    if isinstance(value, list | tuple | Iterator):
        return [item if type(item) in _SCALARS else _snapshot(item, depth - 1) for item in value]
    if isinstance(value, BaseModel):
        return _snapshot(value.model_dump(), depth)
    if is_dataclass(value) and not isinstance(value, type):
        return _snapshot(asdict(value), depth)
    return value.copy() if isinstance(value, set | np.ndarray) else value


def _miscounted(results: Any, records: int) -> JobFailed:
    given = f"{len(results):,} results" if isinstance(results, list) else type(results).__name__
    return JobFailed(
        f"With --batched the function must return a list with a result for each record, and "
        f"gave {given} for {records:,}. A result is a dict, None for no row, or a list of dicts."
    )
