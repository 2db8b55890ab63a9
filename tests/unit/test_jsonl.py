import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.corpora import line
from shardmill.tasks.corpus import jsonl
from shardmill.tasks.corpus.files import File
from shardmill.tasks.corpus.jsonl import Failure, JsonlReader, Record
from shardmill.tasks.corpus.shards import cut, size_of


def read(data, shard_size=None):
    """A file's records, read shard by shard and numbered by their lines in the file."""
    items, lines = [], 0
    for [(_, start, end)] in cut([File("a", len(data), "")], shard_size):
        reader = JsonlReader(io.BufferedReader(io.BytesIO(data)), start, end, "text")
        items += [item._replace(line=item.line + lines) for item in reader]
        lines += reader.lines
    return items


@given(
    lines=st.lists(st.text().map(line) | st.sampled_from([b"\n", b"\r\n", b"{\n", b"\xff\n"])),
    shard_size=st.integers(1, 60),
)
def test_each_line_is_read_once_wherever_the_file_is_cut(lines, shard_size):
    items = read(b"".join(lines), shard_size)
    assert items == read(b"".join(lines))
    assert [item.line for item in items] == [n for n, text in enumerate(lines, 1) if text.strip()]


@pytest.mark.parametrize(
    "data",
    [
        b'\xef\xbb\xbf{"text": "a"}\n\xef\xbb\xbf{"text": "b"}\n',
        b'{"text": "a"}\r\n{"text": "b"}',
        b'\n  \n{"text": "a"}\n\r\n{"text": "b"}\n\n',
        b'{"text": "a", "score": NaN}\n{"n": 123456789012345678901234567890, "text": "\\u0062"}\n',
    ],
)
def test_everyday_variants_read_as_the_clean_file(data):
    assert [item.text for item in read(data)] == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"text": "cut of', "Invalid JSON"),
        (b'{"text": "a"} {"text": "b"}', "Invalid JSON"),
        (b'{"text": "\\ud800"}', "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (b'{"text": "caf\xe9"}', "Invalid UTF-8 at byte 14"),
        ('{"text": "a"}'.encode("utf-16"), "UTF-16"),
        (b'["text"]', "not a JSON object"),
        (b'{"text": null}', '"text" is not a string'),
        (b'{"id": 1, "body": "a"}', "fields: id, body"),
    ],
)
def test_a_bad_line_fails_alone_with_its_reason(data, reason):
    before, failure, after = read(line("a") + data + b"\n" + line(""))
    assert (before, after) == (Record(1, "a"), Record(3, ""))
    assert failure.line == 2
    assert reason in failure.reason


@pytest.mark.parametrize("shard_size", [None, 3 << 20])
def test_an_overlong_line_fails_without_being_loaded(monkeypatch, shard_size):
    monkeypatch.setattr(jsonl, "MAX_RECORD_BYTES", 1 << 20)
    data = line("x" * (20 << 20)) + line("a")
    tracemalloc.start()
    items = read(data, shard_size or len(data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert items == [Failure(1, "The line is longer than 1 MiB."), Record(2, "a")]
    assert peak < 6 << 20


def test_small_files_share_a_shard_and_large_ones_are_split():
    assert len(cut([File(str(n), 100, "") for n in range(10_000)], None)) == 1
    terabyte = cut([File("a", 1 << 40, "")], None)
    assert {size_of(shard) for shard in terabyte} == {256 << 20}
