"""Infer the types of the Parquet columns that a job's row type does not declare."""

from collections.abc import Sequence
from typing import Any

from shardmill.broker.specs import RecordSpec
from shardmill.tasks.corpus.records import Record


def columns_of(spec: RecordSpec[Any], first_records: Sequence[Record]) -> dict[str, str]:
    """The types of the columns that are copied from records. All parts must have the same."""

    def type_of(values: list[Any]) -> str:
        names = {type(value).__name__ for value in values if value is not None}
        if names == {"int", "float"}:
            return "float"
        return (
            names.pop() if len(names) == 1 and names <= {"str", "int", "float", "bool"} else "json"
        )

    ids = [record.fields.get(spec.id_field) for record in first_records]
    columns = {"id": type_of(["FILE:LINE" if own is None else own for own in ids] or [""])}
    for name in spec.keep:
        columns[name] = type_of([record.fields.get(name) for record in first_records])
    return columns
