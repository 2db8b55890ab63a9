"""A part holds one shard's rows. A shard without rows has none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, BinaryIO, ClassVar, Self

import orjson
from pydantic_core import to_json

from shardmill.broker.specs import RecordSpec
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.unit import Facts


def part_name(number: int, suffix: str) -> str:
    return f"part-{number:08}.{suffix}"


class DoesNotFit(Exception):
    """The format cannot hold this row."""


class Part(ABC):
    suffixes: ClassVar[Sequence[str]]
    has_ids: ClassVar[bool] = True

    def __init__(
        self, create: Callable[[str], BinaryIO], spec: RecordSpec[Any], settings: Facts
    ) -> None:
        """`create` opens the part's file with a given suffix."""
        self.create, self.spec, self.settings = create, spec, settings
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.rows:
            self.close()

    def add(self, record_id: Any, kept: dict[str, Any], result: dict[str, Any]) -> None:
        """Raises `DoesNotFit`, and writes nothing, if the row does not fit the format."""
        self.write({"id": record_id, **kept}, result)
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
        # The first takes any number that JSON can hold, and the second NumPy's arrays, quickly.
        head = as_json(copied)
        tail = orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
        self._file.write(b"%b,%b" % (head[:-1], tail[1:]))

    @cached_property
    def _file(self) -> BinaryIO:
        return self.create("jsonl")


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
