"""Call a job's function on batches of records, so that each record succeeds or fails alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from shardmill.broker.specs import RecordSpec
from shardmill.tasks.corpus.records import MISSING, Failure, Record, field_of
from shardmill.tasks.rows.parts import DoesNotFit, Part

Result = TypeVar("Result")

#: Gives each record's row, without its id. It may raise for a record that it cannot take.
Function = Callable[[Sequence[Record]], Sequence[dict[str, Any]]]

_BATCH_RECORDS, _BATCH_SIZE = 1024, 1 << 19


def write_rows(
    items: Iterable[Record | Failure],
    function: Function,
    part: Part,
    id_of: Callable[[Record], Any],
) -> Iterator[Failure]:
    """Write a row for each record, in order. Yield the failures, in order too."""
    assert isinstance(part.spec, RecordSpec)
    for outcome in outcomes(items, function):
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
    items: Iterable[Record | Failure], function: Callable[[Sequence[Record]], Sequence[Result]]
) -> Iterator[tuple[Record, Result] | Failure]:
    for batch in _batches(items):
        results = iter(_results(function, [item for item in batch if isinstance(item, Record)]))
        for item in batch:
            if isinstance(item, Failure):
                yield item
            elif isinstance(result := next(results), Exception):
                yield Failure(item.file, item.line, _reason_of(result), item.fields)
            else:
                yield item, result


def _batches(items: Iterable[Record | Failure]) -> Iterator[list[Record | Failure]]:
    batch: list[Record | Failure] = []
    size = 0
    for item in items:
        batch.append(item)
        size += item.size if isinstance(item, Record) else _BATCH_SIZE // 16
        if len(batch) == _BATCH_RECORDS or size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    yield batch


def _results(
    function: Callable[[Sequence[Record]], Sequence[Result]], records: Sequence[Record]
) -> Sequence[Result | Exception]:
    """If a batch raises, its records are tried one by one."""
    try:
        return function(records) if records else []
    except MemoryError:
        raise  # It says more about the machine than about the record.
    except Exception as error:
        if len(records) == 1:
            return [error]
    return [result for record in records for result in _results(function, [record])]


def _kept(record: Record, spec: RecordSpec[Any]) -> dict[str, Any]:
    values = {name: field_of(record.fields, name) for name in spec.keep}
    return {name: None if value is MISSING else value for name, value in values.items()}


def _reason_of(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
