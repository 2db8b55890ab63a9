"""Call a job's function on batches of records, so that each record succeeds or fails alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from shardmill.broker.errors import ShardmillError
from shardmill.broker.specs import RecordSpec
from shardmill.tasks.corpus.records import MISSING, Failure, Record, field_of
from shardmill.tasks.pulse import pulse
from shardmill.tasks.rows.parts import DoesNotFit, Part

Result = TypeVar("Result")

#: A record's row without its id, or else why it has none.
Outcome = dict[str, Any] | Exception
#: Gives each record's outcome. It may also raise for a record that it cannot take.
Function = Callable[[Sequence[Record]], Sequence[Outcome]]


class Batch(NamedTuple):
    """The most that a function is given at once."""

    records: int = 1024
    size: int = 1 << 19


def write_rows(
    results: Iterable[tuple[Record, dict[str, Any]] | Failure],
    part: Part,
    id_of: Callable[[Record], Any],
) -> Iterator[Failure]:
    """Write a row for each record, in order. Yield the failures, in order too."""
    assert isinstance(part.spec, RecordSpec)
    for outcome in results:
        if isinstance(outcome, Failure):
            yield outcome
            continue
        record, result = outcome
        copied = {"id": id_of(record), **_kept(record, part.spec)} if part.has_ids else {}
        try:
            part.add(copied, result)
        except DoesNotFit as error:
            yield Failure(record.file, record.line, str(error), record.fields)


def outcomes(
    items: Iterable[Record | Failure],
    function: Callable[[Sequence[Record]], Sequence[Result | Exception]],
    most: Batch = Batch(),  # noqa: B008
) -> Iterator[tuple[Record, Result] | Failure]:
    for batch in _batches(items, most):
        results = iter(_results(function, [item for item in batch if isinstance(item, Record)]))
        for item in batch:
            if isinstance(item, Failure):
                yield item
            elif isinstance(result := next(results), Exception):
                yield Failure(item.file, item.line, _reason_of(result), item.fields)
            else:
                yield item, result
        pulse(1)


def _batches(items: Iterable[Record | Failure], most: Batch) -> Iterator[list[Record | Failure]]:
    batch: list[Record | Failure] = []
    size = 0
    for item in items:
        batch.append(item)
        size += item.size if isinstance(item, Record) else most.size // 16
        if len(batch) == most.records or size >= most.size:
            yield batch
            batch, size = [], 0
    yield batch


def _results(
    function: Callable[[Sequence[Record]], Sequence[Result | Exception]], records: Sequence[Record]
) -> Sequence[Result | Exception]:
    """If a batch raises, its records are tried one by one."""
    try:
        return function(records) if records else []
    except (MemoryError, ShardmillError):
        raise  # These say more about the machine or the job than about the record.
    except Exception as error:
        if len(records) == 1:
            return [error]
    return [result for record in records for result in _results(function, [record])]


def _kept(record: Record, spec: RecordSpec[Any]) -> dict[str, Any]:
    values = {name: field_of(record.fields, name) for name in spec.keep}
    return {name: None if value is MISSING else value for name, value in values.items()}


def _reason_of(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
