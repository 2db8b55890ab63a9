"""Read a shard, segment by segment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from itertools import islice

from fsspec.core import url_to_fs

from shardmill.broker.errors import UsageError
from shardmill.broker.specs import Spec
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.jsonl import Failure, JsonlReader, Record

_RECORDS_TO_PROBE = 1000


@contextmanager
def open_range(file: File, start: int, end: int, spec: Spec) -> Iterator[JsonlReader]:
    fs, path = url_to_fs(file.path)
    with fs.open(path) as stream:
        yield JsonlReader(BufferedReader(stream, 1 << 20), start, end, spec.text_field)


def check_usable(files: Sequence[File], spec: Spec) -> None:
    """Refuse a corpus whose first records all fail, before anything is written."""
    first: tuple[File, Failure] | None = None
    for file, item in islice(_everything_in(files, spec), _RECORDS_TO_PROBE):
        if isinstance(item, Record):
            return
        first = first or (file, item)
    if first is None:
        raise UsageError("The corpus has no record: its files are empty. Name other inputs.")
    file, failure = first
    advice = "Choose one with --text-field." if "field" in failure.reason else "Give JSONL files."
    raise UsageError(
        f"The corpus starts with no usable record. {file.path}, line {failure.line}: "
        f"{failure.reason} {advice}"
    )


def _everything_in(files: Sequence[File], spec: Spec) -> Iterator[tuple[File, Record | Failure]]:
    for file in files:
        with open_range(file, 0, file.size, spec) as reader:
            yield from ((file, item) for item in reader)
