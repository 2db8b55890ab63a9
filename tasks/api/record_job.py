"""A record job is a spec and a function. This is the rest of its kind."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, TypeVar

from shardmill.broker.errors import JobFailed
from shardmill.broker.folder_names import MODEL
from shardmill.broker.messages import Stage
from shardmill.broker.specs import RecordSpec
from shardmill.tasks.api.job_type import JobType, Notify, Preparation, reading_stage
from shardmill.tasks.api.runner import Batch, Function, outcomes, write_rows
from shardmill.tasks.api.unit import Unit
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.corpus.shards import Shard
from shardmill.tasks.output.columns import columns_of
from shardmill.tasks.output.formats import part_type_of
from shardmill.tasks.output.manifest import Facts, Plan, Receipt
from shardmill.tasks.output.parts import Part, part_name

RecordSpecT = TypeVar("RecordSpecT", bound=RecordSpec[Any])

_HOPELESS = 100  # A job stops if this many first records fail for one reason.


class RecordJobType(JobType[RecordSpecT]):
    batch = Batch()

    def __init__(self) -> None:
        self._loaded: tuple[object, Function] | None = None

    @abstractmethod
    def resolve(self, spec: RecordSpecT, notify: Notify) -> Preparation:
        """Find the job's model and fix its version. Raise `UsageError` if there is none."""

    @abstractmethod
    def load(self, spec: RecordSpecT, preparation: Preparation) -> Function:
        """Make the function, from what `resolve` gave."""

    def part_type(self, spec: RecordSpecT) -> type[Part]:
        return part_type_of(spec)

    def prepare(
        self, spec: RecordSpecT, first_records: Sequence[Record], notify: Notify
    ) -> Preparation:
        preparation = self.resolve(spec, notify)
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
        self, spec: RecordSpecT, plan: Plan, prepared: Callable[[], Preparation]
    ) -> Function:
        """A model loads once per process, until another is needed."""
        key = spec, plan.digests, plan.settings
        if not self._loaded or self._loaded[0] != key:
            self._loaded = None
            self._loaded = key, self.load(spec, prepared())
        return self._loaded[1]

    def run(self, unit: Unit[RecordSpecT]) -> Facts:
        plan = unit.plan

        def prepared() -> Preparation:
            model = unit.folder.read(MODEL) if unit.folder.has(MODEL) else b""
            return Preparation(plan.digests, plan.settings, model)

        def create(suffix: str) -> BinaryIO:
            return unit.create(part_name(unit.number, suffix))

        function = self.function(unit.spec, plan, prepared)
        reasons: Counter[str] = Counter()
        unit.progress_in_batch(0)
        with self.part_type(unit.spec)(create, unit.spec, plan.settings) as part:
            results = outcomes(unit.items(), function, self.batch, unit.observer)
            for failure in write_rows(results, part, unit.id_of):
                unit.fail(failure)
                if unit.number == 0 and not part.rows and unit.spec.max_errors is None:
                    reasons[failure.reason] += 1
                    _stop_if_all_alike(reasons)
        return part.facts()


def _stop_if_all_alike(reasons: Counter[str]) -> None:
    if len(reasons) == 1 and reasons.total() > _HOPELESS:
        raise JobFailed(
            f"The first {_HOPELESS} records all failed: {next(iter(reasons))} "
            "To go on all the same, give --max-errors."
        )
