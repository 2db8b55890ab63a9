"""`RecordJobType`: a job that is a function from records to rows, with one unit for each shard."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, BinaryIO, TypeVar

from shardmill.broker.errors import JobFailed
from shardmill.broker.folder_names import MODEL
from shardmill.broker.messages import Stage
from shardmill.broker.specs import RecordSpec
from shardmill.tasks.api.checking import with_checked_rows
from shardmill.tasks.api.job_type import JobType, Notify, Preparation, reading_stage
from shardmill.tasks.api.runner import Batch, Function, Rows, outcomes, write_rows
from shardmill.tasks.api.unit import Unit
from shardmill.tasks.corpus.records import Failure, Record
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.output.formats import part_type_of
from shardmill.tasks.output.guessing import copied_columns
from shardmill.tasks.output.manifest import Facts, Plan, Receipt
from shardmill.tasks.output.parts import Part, part_name

RecordSpecT = TypeVar("RecordSpecT", bound=RecordSpec[Any])

_HOPELESS = 100  # A job stops if this many first records fail for one reason.


class RecordJobType(JobType[RecordSpecT]):
    """A job that turns records into rows. A subclass needs only `load`."""

    #: The most that the function is given at once.
    batch = Batch()
    #: For `run`: the seconds for which the result of `resolve` is trusted. It is resolved anew
    #: when a file that the spec names has changed, and for each request if it names a URL.
    trusted_seconds: float = 600
    #: Whether each row is validated against the spec's row type, which takes some microseconds.
    checks_rows = True
    #: The most records that each slot runs for an estimate, where a record costs money.
    most_estimated: int | None = None

    def __init__(self) -> None:
        self._loaded: tuple[object, Function] | None = None

    def resolve(self, spec: RecordSpecT, notify: Notify) -> Preparation:
        """Find the job's model and fix its version. Raise `UsageError` if there is none."""
        return Preparation()

    @abstractmethod
    def load(self, spec: RecordSpecT, preparation: Preparation) -> Function:
        """Return the function from a batch of records to their rows, from what `resolve` gave."""

    def load_checked(self, spec: RecordSpecT, preparation: Preparation) -> Function:
        function = self.load(spec, preparation)
        return with_checked_rows(function, spec.row) if self.checks_rows else function

    def batch_of(self, spec: RecordSpecT) -> Batch:
        """Return the `batch` under these options."""
        return self.batch

    def check_call(self, spec: RecordSpecT, preparation: Preparation) -> None:
        """Refuse the `call_options` of one call of `run`, which `resolve` has not seen."""

    def columns(self, spec: RecordSpecT, settings: Facts) -> Facts:
        """Return the Parquet columns whose types follow from the model, and not the row type."""
        return {}

    def part_type(self, spec: RecordSpecT) -> type[Part]:
        return part_type_of(spec)

    def prepare(
        self, spec: RecordSpecT, first_records: Sequence[Record], notify: Notify
    ) -> Preparation:
        preparation = self.resolve(spec, notify)
        if spec.format != "parquet":
            return preparation
        copied = copied_columns(spec, first_records)
        columns = self.columns(spec, preparation.settings) | copied["columns"]
        settings = preparation.settings | copied | {"columns": columns}
        return replace(preparation, settings=settings)

    def stages(self, spec: RecordSpecT, shards: Sequence[Shard]) -> list[Stage]:
        return [reading_stage(spec.job, spec, shards)]

    def files(self, spec: RecordSpecT, shards: Sequence[Shard]) -> list[str]:
        suffixes = self.part_type(spec).suffixes
        return [part_name(number, suffix) for number in range(len(shards)) for suffix in suffixes]

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        """Give the totals. Count the rows and the dropped records, unless each gave one row."""
        facts: list[Facts] = [receipt.facts for receipt in receipts]
        succeeded = [receipt.records.succeeded for receipt in receipts]
        rows = sum(own.get("rows", count) for own, count in zip(facts, succeeded, strict=True))
        dropped = sum(own.get("dropped", 0) for own in facts)
        totals = Counter[str]()
        for own in facts:
            totals.update(own.get("totals", {}))
        is_one_each = not dropped and rows == sum(succeeded)
        return {**totals} if is_one_each else {"rows": rows, "dropped": dropped, **totals}

    def function(
        self, spec: RecordSpecT, plan: Plan, prepared: Callable[[], Preparation]
    ) -> Function:
        """Return the job's function.

        A process loads it once, and keeps it until another is needed.
        """
        key = spec, plan.digests, plan.settings
        if (loaded := self._loaded) and loaded[0] == key:
            return loaded[1]
        self._loaded = loaded = None  # The earlier function's model may then be freed.
        function = self.load_checked(spec, prepared())
        self._loaded = key, function
        return function

    def function_for(self, unit: Unit[RecordSpecT]) -> Function:
        """Return the job's function, with the model that a unit's output folder holds."""

        def prepared() -> Preparation:
            model = unit.folder.read_if_there(MODEL) or b""
            return Preparation(unit.plan.digests, unit.plan.settings, model)

        return self.function(unit.spec, unit.plan, prepared)

    def results(self, unit: Unit[RecordSpecT]) -> Generator[tuple[Record, Rows] | Failure]:
        """Return each record of a unit's shard with its rows, or else its failure, in order."""
        return outcomes(self.items(unit), self.function_for(unit), self.batch_of(unit.spec))

    def write(self, unit: Unit[RecordSpecT], part: Part) -> Generator[Failure]:
        """Write a unit's rows into its part. Yield the records that fail."""
        with closing(self.results(unit)) as results:
            unit.progress.advance_in_batch(0)
            yield from write_rows(results, part, unit.shard.id_of)

    def items(self, unit: Unit[RecordSpecT]) -> Iterator[Record | Failure]:
        """Return what a unit's shard holds, as the job's function takes it."""
        return unit.shard.items()

    def run(self, unit: Unit[RecordSpecT]) -> Facts:
        def create(suffix: str) -> BinaryIO:
            return unit.files.create(part_name(unit.number, suffix))

        unit.shard.needs_lines |= self.part_type(unit.spec).has_ids
        reasons = Counter[str]()
        part = self.part_type(unit.spec)(create, unit.spec, unit.plan.settings)
        with part, closing(self.write(unit, part)) as failures:
            for failure in failures:
                unit.shard.fail(failure)
                if unit.number == 0 and not part.records and unit.spec.max_errors is None:
                    reasons[failure.reason] += 1
                    _stop_if_all_alike(reasons)
        totals = {"totals": dict(part.totals)} if part.totals else {}
        return {"rows": part.rows, "dropped": part.dropped, **totals, **part.facts()}


def _stop_if_all_alike(reasons: Counter[str]) -> None:
    if len(reasons) == 1 and reasons.total() > _HOPELESS:
        raise JobFailed(
            f"The first {_HOPELESS} records all failed: {next(iter(reasons))} "
            "To go on all the same, give --max-errors."
        )
