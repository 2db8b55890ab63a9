"""What a released version has stored still opens. Format 1 was written by commit 3d329d4."""

import os
import shutil
from pathlib import Path

import pytest

from harness.corpora import result_of
from harness.processes import shardmill
from shardmill.client import Encode, TrainBpe


@pytest.fixture
def stored(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "stored")
    for path in [*root.rglob("*.json*"), *root.rglob("*.done")]:
        path.write_bytes(path.read_bytes().replace(b"/STORED", bytes(root)))
    os.utime(root / "corpus.jsonl", (1e9, 1e9))
    return root


def test_finished_jobs_are_known_read_reported_and_retried(mill, stored):
    corpus, spec = stored / "corpus.jsonl", Encode(tokenizer=stored / "tokenizer", shard_size="1kB")
    assert (
        mill.submit(TrainBpe(vocab_size=270), corpus, output=stored / "tokenizer")
        .wait()
        .already_finished
    )
    job, before = (
        mill.submit(spec, corpus, output=stored / "encoded"),
        result_of(stored / "encoded"),
    )
    assert job.wait().already_finished
    assert (len(list(job.results())), [failure.line for failure in job.errors()]) == (44, [31])
    job.retry().wait()
    assert result_of(stored / "encoded") == before
    assert shardmill("report", stored / "tokenizer").returncode == 0


def test_an_unfinished_job_resumes_from_its_counts(mill, stored):
    job = mill.submit(
        TrainBpe(vocab_size=270), stored / "corpus.jsonl", output=stored / "unfinished"
    )
    job.wait()
    assert job.status().stages[1].units_reused > 0
    assert result_of(stored / "tokenizer").items() <= result_of(stored / "unfinished").items()
