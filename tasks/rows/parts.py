"""A part holds one shard's rows. A shard without rows has none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np
import orjson
from pydantic_core import to_json

from shardmill.broker.specs import RecordSpec, RowSpec
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.unit import Facts

#: How many items of a long list are made into objects at once.
SLICE = 4096
#: How many numbers of a long array are converted at once.
ARRAY_SLICE = 1 << 18


def part_name(number: int, suffix: str) -> str:
    return f"part-{number:08}.{suffix}"


@dataclass(frozen=True)
class Table:
    """A row's long list of objects, held by column. As dicts, a million would take a gigabyte."""

    columns: dict[str, list[Any]]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def rows(self, start: int, stop: int) -> list[dict[str, Any]]:
        cells = zip(*(column[start:stop] for column in self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in cells]


class DoesNotFit(Exception):
    """The format cannot hold this row."""


class Part(ABC):
    suffixes: ClassVar[Sequence[str]]
    has_ids: ClassVar[bool] = True

    def __init__(
        self, create: Callable[[str], BinaryIO], spec: RowSpec[Any], settings: Facts
    ) -> None:
        """`create` opens the part's file with a given suffix."""
        self.create, self.spec, self.settings = create, spec, settings
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.rows:
            self.close()

    def add(self, copied: dict[str, Any], result: dict[str, Any]) -> None:
        """Raises `DoesNotFit`, and writes nothing, if the row does not fit the format."""
        self.write(copied, result)
        self.rows += 1

    @abstractmethod
    def write(self, copied: dict[str, Any], result: dict[str, Any]) -> None: ...

    def close(self) -> None:  # noqa: B027
        pass

    def facts(self) -> Facts:
        return {}


class JsonlPart(Part):
    suffixes = ("jsonl",)

    def write(self, copied: dict[str, Any], result: dict[str, Any]) -> None:
        # pydantic takes any number that JSON can hold, and orjson NumPy's arrays, quickly.
        before = as_json(copied)[:-1] + b"," * bool(copied)
        write = self._file.write
        for name, value in result.items():
            write(b'%b"%b":' % (before, name.encode()))
            if isinstance(value, Table):
                write(b"[")
                for start in range(0, len(value), SLICE):
                    write(b"," * bool(start) + orjson.dumps(value.rows(start, start + SLICE))[1:-1])
                write(b"]")
            elif isinstance(value, np.ndarray) and len(value) > ARRAY_SLICE:
                separator = b"["
                for start in range(0, len(value), ARRAY_SLICE):
                    numbers = value[start : start + ARRAY_SLICE]
                    write(
                        separator + orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
                    )
                    separator = b","
                write(b"]")
            else:
                write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
            before = b","
        write(b"}\n")

    @cached_property
    def _file(self) -> BinaryIO:
        return self.create("jsonl")


def part_type_of(spec: RowSpec[Any]) -> type[Part]:
    if spec.format == "parquet":
        from shardmill.tasks.rows.parquet import ParquetPart

        return ParquetPart
    return JsonlPart


def as_json(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError as error:
        raise DoesNotFit("Its id or a kept field is nested too deeply to be written.") from error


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
