"""A worker needs at most 500 MB and 10 times its largest record."""

import random
import subprocess
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import corpora, english
from harness.processes import family_of, started

GPT2 = "openai-community/gpt2"
SIZE = 10_000_000


def peak_of(*arguments):
    """Run a command, and return the most bytes that one of its processes held."""
    peak = 0
    with started(*arguments, "--workers", 1, stderr=subprocess.PIPE) as command:
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, *(each.memory_info().rss for each in family_of(command)))
            with suppress(psutil.TimeoutExpired):
                command.wait(0.02)
        assert command.returncode == 0, command.stderr.read()
    return peak


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder, page = tmp_path_factory.mktemp("records"), " ".join(english.texts(200))
    prose = "ʕ " + (page * (SIZE // len(page) + 1))[:SIZE]
    genome = "".join(random.Random(0).choices("ACGT", k=SIZE))
    return {
        "prose": corpora.write_jsonl(folder / "prose.jsonl", [prose]),
        "genome": corpora.write_jsonl(folder / "genome.jsonl", [genome]),
    }


@pytest.mark.parametrize(
    ("record", "arguments"),
    [
        ("prose", ["encode", "--tokenizer", GPT2]),
        ("genome", ["encode", "--tokenizer", GPT2]),
        ("prose", ["encode", "--tokenizer", "google-bert/bert-base-uncased"]),
        ("prose", ["train-bpe", "--vocab-size", 300, "--pattern", r"\S+|\s+"]),
    ],
    ids=["a rare letter", "one long word", "WordPiece", "a pattern of one's own"],
)
@pytest.mark.usefixtures("tokenizer")  # It compiles the kernels.
def test_one_large_record(records, out, record, arguments):
    assert peak_of(*arguments, records[record], "-o", out) < 500e6 + 10 * SIZE


@pytest.mark.parametrize("is_categorical", [False, True])
def test_a_small_parquet_file_that_repeats_a_long_text(tokenizer, tmp_path, out, is_categorical):
    text = "word " * 100_000
    column = pa.DictionaryArray.from_arrays([0] * 1100, [text])
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": column}), path, store_schema=is_categorical)
    assert path.stat().st_size < 300_000
    assert peak_of("train-bpe", path, "-o", out) < 500e6 + 10 * len(text)
