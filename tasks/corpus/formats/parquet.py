"""Parquet. Only the columns that the job needs are read, a few megabytes at a time."""

import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import IO, Any

import pyarrow as pa
from pydantic_core import to_jsonable_python

from shardmill.broker.wording import gist_of
from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.columns import match_columns
from shardmill.tasks.corpus.parquet_columns import Column, open_parquet
from shardmill.tasks.corpus.records import MISSING, BadFile, Frame, too_large
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.storage.faults import may_pass

_MOST_ROWS = 1024
_PLAIN = (str, int, float, type(None))
_PLAIN_TYPES = (pa.string(), pa.large_string(), pa.int64())


def frames(source: Source) -> Iterator[Frame]:
    # pandas' "x.parquet.gzip" is plain Parquet, with gzip inside.
    if source.compression and source.raw.read(4) != b"PAR1":
        with tempfile.TemporaryFile() as copy:  # Parquet is read from its end.
            shutil.copyfileobj(source.bytes_from(), copy)
            yield from _frames(copy, source)
    else:
        yield from _frames(source.raw, source)


def _frames(stream: IO[bytes], source: Source) -> Iterator[Frame]:
    try:
        file = open_parquet(stream)
        header = file.schema_arrow.names
        columns = {name: header[index] for name, index in match_columns(header, source).items()}
        text_names = {n for name in source.spec.text_fields for n in (name, name.partition(".")[0])}
        number, total = 0, file.metadata.num_rows
        cells = [
            _cells(Column(stream, file.metadata, title), name in text_names)
            for name, title in columns.items()
        ]
        for row in zip_longest(*cells, fillvalue=MISSING):
            if MISSING in row:
                raise BadFile(source.path, f"has a column that ends after {number:,} rows")
            number += 1
            source.position = source.size * number // total
            yield _frame(number, dict(zip(columns, row, strict=True)))
        if number != total:
            raise BadFile(source.path, f"holds {number:,} of its {total:,} rows")
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or may_pass(error):
            raise
        cause = gist_of(error)
        raise BadFile(source.path, f"is not valid Parquet ({cause})") from error


def _cells(column: Column, is_text: bool) -> Iterator[Any]:
    return chain.from_iterable(_values(array, is_text) for array in column.arrays(_MOST_ROWS))


def _values(column: pa.Array, is_text: bool) -> list[Any]:
    """Return a column's values as JSON holds them, with an exception for each that it cannot."""
    try:
        values: list[Any] = column.to_pylist()
        if column.type in _PLAIN_TYPES:
            return values
        return [_as_json(value, is_text) for value in values]
    except (ValueError, OverflowError) as error:
        if len(column) == 1:
            return [error]
    return [_values(column[row : row + 1], is_text)[0] for row in range(len(column))]


def _as_json(value: Any, is_text: bool) -> Any:
    if isinstance(value, _PLAIN):
        return value
    return to_jsonable_python(value, bytes_mode="utf8" if is_text else "hex", fallback=str)


def _frame(number: int, fields: dict[str, Any]) -> Frame:
    for name, value in fields.items():
        if isinstance(value, Exception):
            return number, (f'The column "{name}" cannot be read as text ({value}).',)
        if isinstance(value, str) and len(value) > records.MAX_RECORD_SIZE:
            return too_large(number)
    return number, fields
