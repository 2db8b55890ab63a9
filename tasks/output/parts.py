"""A part holds one shard's rows. A shard without rows has none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar, Self

from pydantic_core import to_json

from shardmill.broker.specs import RowSpec
from shardmill.tasks.output.manifest import Facts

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


def as_json(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError as error:
        raise DoesNotFit("Its id or a kept field is nested too deeply to be written.") from error
