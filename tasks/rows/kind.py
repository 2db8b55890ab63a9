"""A record job is a spec and a function. This is all the rest: read, batch, call, write."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, TypeVar

from shardmill.broker.errors import JobFailed
from shardmill.broker.jobs import Stage
from shardmill.broker.specs import RecordSpec
from shardmill.tasks.corpus.records import MISSING, Failure, Record, field_of
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.documents import Receipt
from shardmill.tasks.folder import MODEL
from shardmill.tasks.kinds import Kind, Preparation, kind_of, reading_stage
from shardmill.tasks.rows.parts import DoesNotFit, JsonlPart, Part, columns_of, part_name
from shardmill.tasks.unit import Facts, Unit

RecordSpecT = TypeVar("RecordSpecT", bound=RecordSpec[Any])

#: Gives each record's row, without its id. It may raise for a record that it cannot take.
Function = Callable[[Sequence[Record]], Sequence[dict[str, Any]]]

_BATCH_RECORDS, _BATCH_SIZE = 1024, 1 << 19
_HOPELESS = 100  # A job stops if this many first records fail for one reason.


class RecordKind(Kind[RecordSpecT]):
    def __init__(self) -> None:
        self._loaded: tuple[object, Function] | None = None

    @abstractmethod
    def resolve(self, spec: RecordSpecT) -> Preparation:
        """Find the job's model and fix its version. Raise `UsageError` if there is none."""

    @abstractmethod
    def load(self, spec: RecordSpecT, preparation: Preparation) -> Function:
        """Make the function, from what `resolve` gave."""

    def part_type(self, spec: RecordSpecT) -> type[Part]:
        if spec.format == "parquet":
            from shardmill.tasks.rows.parquet import ParquetPart

            return ParquetPart
        return JsonlPart

    def prepare(self, spec: RecordSpecT, first_records: Sequence[Record]) -> Preparation:
        preparation = self.resolve(spec)
        if spec.format != "parquet":
            return preparation
        settings = {**preparation.settings, "columns": columns_of(spec, first_records)}
        return replace(preparation, settings=settings)

    def stages(self, spec: RecordSpecT, shards: Sequence[Shard]) -> list[Stage]:
        return [reading_stage(spec.job, spec, shards)]

    def files(self, spec: RecordSpecT, shards: Sequence[Shard]) -> list[str]:
        suffixes = self.part_type(spec).suffixes
        return [part_name(number, suffix) for number in range(len(shards)) for suffix in suffixes]

    def needs_lines(self, spec: RecordSpecT) -> bool:
        return self.part_type(spec).has_ids

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        return {}

    def function(
        self, spec: RecordSpecT, digests: object, prepared: Callable[[], Preparation]
    ) -> Function:
        """A model loads once per process, until another is needed."""
        if not self._loaded or self._loaded[0] != (spec, digests):
            self._loaded = None
            self._loaded = (spec, digests), self.load(spec, prepared())
        return self._loaded[1]

    def run(self, unit: Unit[RecordSpecT]) -> Facts:
        plan = unit.plan

        def prepared() -> Preparation:
            model = unit.folder.read(MODEL) if unit.folder.has(MODEL) else b""
            return Preparation(plan.digests, plan.settings, model)

        def create(suffix: str) -> BinaryIO:
            return unit.create(part_name(unit.number, suffix))

        function = self.function(unit.spec, plan.digests, prepared)
        reasons: Counter[str] = Counter()
        with self.part_type(unit.spec)(create, unit.spec, plan.settings) as part:
            for failure in write_rows(unit.items(), function, part, unit.id_of):
                unit.fail(failure)
                if unit.number == 0 and not part.rows and unit.spec.max_errors is None:
                    reasons[failure.reason] += 1
                    _stop_if_all_alike(reasons)
        return part.facts()


def write_rows(
    items: Iterable[Record | Failure],
    function: Function,
    part: Part,
    id_of: Callable[[Record], Any],
) -> Iterator[Failure]:
    """Write a row for each record, in order. Yield the failures, in order too."""
    for batch in _batches(items):
        results = iter(_results(function, [item for item in batch if isinstance(item, Record)]))
        for item in batch:
            if isinstance(item, Failure):
                yield item
                continue
            result = next(results)
            if isinstance(result, dict):
                try:
                    part.add(id_of(item) if part.has_ids else None, _kept(item, part.spec), result)
                    continue
                except DoesNotFit as error:
                    result = error
            yield Failure(item.file, item.line, _reason_of(result), item.fields)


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


def _results(function: Function, records: Sequence[Record]) -> Sequence[dict[str, Any] | Exception]:
    """If a batch raises, its records are tried one by one, so that each fails alone."""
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
    return (
        str(error)
        if type(error) in (ValueError, DoesNotFit)
        else f"{type(error).__name__}: {error}"
    )


def _stop_if_all_alike(reasons: Counter[str]) -> None:
    if len(reasons) == 1 and reasons.total() > _HOPELESS:
        raise JobFailed(
            f"The first {_HOPELESS} records all failed: {next(iter(reasons))} "
            "To go on all the same, give --max-errors."
        )


def record_kind_of(job: str) -> RecordKind[Any]:
    kind = kind_of(job)
    assert isinstance(kind, RecordKind)
    return kind
