"""`Part`: the base of the writers for one shard's rows. A shard without rows has no part."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar, Self

import orjson
from pydantic_core import to_json, to_jsonable_python

from shardmill.broker.specs import RowSpec
from shardmill.broker.wording import gist_of
from shardmill.tasks.output.manifest import Facts

#: How many items of a long list are made into objects at once.
SLICE = 4096
#: How many numbers of a long array are converted at once.
ARRAY_SLICE = 1 << 18

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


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
    """A part's format cannot hold a row. The message is the reason for which its record fails."""


class Part(ABC):
    """The writer of one part. A subclass is a format."""

    #: The suffixes of the files that make one part.
    suffixes: ClassVar[Sequence[str]]
    #: Whether rows get their record's id and its kept fields.
    has_ids: ClassVar[bool] = True

    def __init__(
        self, create: Callable[[str], BinaryIO], spec: RowSpec[Any], settings: Facts
    ) -> None:
        """`create` opens the part's file with a given suffix."""
        self.create, self.spec, self.settings = create, spec, settings
        #: The records that were added, their rows, and those of them that had no row.
        self.records = self.rows = self.dropped = 0
        #: The totals of the spec's `summed` fields.
        self.totals = Counter[str]()
        self._summed = spec.summed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.rows:
            self.close()

    def add(self, copied: dict[str, Any], *results: dict[str, Any]) -> None:
        """Write a record's rows: all of them, or none if one raises `DoesNotFit`."""
        if len(results) == 1:  # By far the most frequent case, so it is spared a list.
            self.write(self.convert(copied, results[0]))
        else:
            for row in [self.convert(copied, result) for result in results]:
                self.write(row)
        self.records += 1
        self.rows += len(results)
        if not results:
            self.dropped += 1
        for name in self._summed:
            if counts := [row[name] for row in results if row.get(name) is not None]:
                self.totals[name] += sum(counts)

    def convert(self, copied: dict[str, Any], result: dict[str, Any]) -> Any:
        """Return a row as `write` takes it, from its record's fields and the job's own."""
        return copied | result

    @abstractmethod
    def write(self, row: Any) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Finish a part that has rows."""

    def facts(self) -> Facts:
        """Return figures for the unit's receipt."""
        return {}


def as_json(value: Any) -> bytes:
    """Serialize a row or one of its values, or raise `DoesNotFit`. NaN becomes null."""
    try:
        return orjson.dumps(value, _as_plain, _OPTIONS)
    except orjson.JSONEncodeError:
        pass  # pydantic is slower, but takes integers beyond 64 bits.
    try:
        return to_json(value, inf_nan_mode="null", fallback=_as_plain)
    except (TypeError, ValueError) as error:
        raise DoesNotFit(f"Its row cannot be written as JSON ({gist_of(error)}).") from error


def _as_plain(value: Any) -> Any:
    if isinstance(value, Iterator):  # An attempt that fails would leave it half used.
        raise TypeError("An iterator is no JSON.")
    if isinstance(value, set | frozenset):  # Each process would have another order.
        return sorted(value, key=as_json)
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
