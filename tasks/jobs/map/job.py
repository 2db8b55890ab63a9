"""map as a record job."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from shardmill.broker.specs import Map
from shardmill.tasks.api import (
    Batch,
    DoesNotFit,
    Facts,
    Failure,
    Function,
    Notify,
    Preparation,
    Receipt,
    Record,
    RecordJobType,
    Unit,
    as_json,
    column_types,
    outcomes,
    rows_in,
)
from shardmill.tasks.jobs.map.calling import Caller
from shardmill.tasks.jobs.map.importing import source_of
from shardmill.tasks.jobs.map.target import Target, UserFunction

_SOURCE = "function's source"
_ROWS_FOR_SCHEMA = 256
_RECORDS_PER_TRIAL = 32
_BYTES_PER_BATCH = 16 << 20
_FUNCTIONS_KEPT = 2


class MapJob(RecordJobType[Map]):
    batch = Batch(records=8192, size=8 << 20)  # Each batch costs a call to the ledger.
    mendable = (_SOURCE,)
    trusted_seconds = 0  # The source may be edited between two requests.

    def __init__(self) -> None:
        super().__init__()
        #: What this process has built, for its units and its requests alike. The oldest is first.
        self._built: dict[tuple[str, str, bytes], UserFunction] = {}

    def resolve(self, spec: Map, notify: Notify) -> Preparation:
        source = source_of(spec.module)
        if self._key(spec, source.digest) not in self._built:
            Target(spec, source)  # It refuses a wrong name or option before anything is written.
        return Preparation(digests={_SOURCE: source.digest})

    def prepare(self, spec: Map, first_records: Sequence[Record], notify: Notify) -> Preparation:
        preparation = super().prepare(spec, first_records, notify)
        if spec.format != "parquet":
            return preparation
        # A function that drops all of the first records is a filter, and passes the others on.
        rows = _first_rows(spec, first_records) or [record.fields for record in first_records]
        columns = preparation.settings["columns"]
        own = column_types(rows)
        if "id" in own and any("id" not in row for row in rows) and own["id"] != columns["id"]:
            own["id"] = "json"
        return replace(preparation, settings={"columns": columns | own})

    def load(self, spec: Map, preparation: Preparation) -> Function:
        source = source_of(spec.module)
        preparation.check_digest(_SOURCE, source.digest, f"the source of {spec.module}")
        if (key := self._key(spec, source.digest)) not in self._built:
            if len(self._built) == _FUNCTIONS_KEPT:
                del self._built[next(iter(self._built))]
            self._built[key] = Target(spec, source).build()
        caller = Caller(self._built[key], source)
        return caller.as_batch if spec.batched else caller.one_by_one

    def batch_of(self, spec: Map) -> Batch:
        return Batch(spec.batch_size, _BYTES_PER_BATCH) if spec.batched else self.batch

    def run(self, unit: Unit[Map]) -> Facts:
        return super().run(unit) | {"source": unit.plan.digests[_SOURCE]}

    def result(self, receipts: Sequence[Receipt]) -> Facts:
        parts: dict[Any, list[str]] = defaultdict(list)
        for receipt in receipts:
            parts[receipt.facts["source"]] += receipt.files
        one_each = {"rows": sum(receipt.records.succeeded for receipt in receipts), "dropped": 0}
        versions = {"source_versions": len(parts)} if len(parts) > 1 else {}
        return (super().result(receipts) or one_each) | versions | {"parts_by_source": dict(parts)}

    @staticmethod
    def _key(spec: Map, digest: str) -> tuple[str, str, bytes]:
        return digest, str(spec.function), as_json(dict(spec.options))


def _first_rows(spec: Map, records: Sequence[Record]) -> list[dict[str, Any]]:
    """Run the function until it has given enough rows to tell their Parquet schema."""
    source = source_of(spec.module)
    caller = Caller(Target(spec, source).build(), source)  # The planner does not keep a model.
    function = caller.as_batch if spec.batched else caller.one_by_one
    rows: list[dict[str, Any]] = []
    for outcome in outcomes(records, function, Batch(min(spec.batch_size, _RECORDS_PER_TRIAL))):
        if not isinstance(outcome, Failure):
            try:
                rows += from_json(as_json(list(rows_in(outcome[1]))))
            except DoesNotFit:
                continue
        if len(rows) >= _ROWS_FOR_SCHEMA:
            break
    return rows
