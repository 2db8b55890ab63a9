"""Parquet. Only the columns that the job needs are read, a few megabytes at a time."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python

from shardmill.broker.wording import gist_of
from shardmill.tasks.corpus import records
from shardmill.tasks.corpus.columns import match_columns
from shardmill.tasks.corpus.records import BadFile, Frame, too_large
from shardmill.tasks.corpus.source import Source
from shardmill.tasks.failures import may_pass

_BATCH_BYTES = 2 << 20
_PLAIN = (str, int, float, type(None))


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
        file = pq.ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        header = file.schema_arrow.names
        columns = {name: header[index] for name, index in match_columns(header, source).items()}
        text_names = {n for name in source.spec.text_fields for n in (name, name.partition(".")[0])}
        number, total = 0, file.metadata.num_rows
        for batch in _batches(file, list(dict.fromkeys(columns.values()))):
            cells = [_values(batch[title], name in text_names) for name, title in columns.items()]
            for row in zip(*cells, strict=True):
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


def _batches(file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1, 1024)
        yield from file.iter_batches(rows, [index], columns, use_threads=False)


def _values(column: pa.Array, is_text: bool) -> list[Any]:
    """As JSON would hold them, with an exception in the place of one that it cannot."""
    try:
        return [_as_json(value, is_text) for value in column.to_pylist()]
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
