import pytest

from harness.corpora import result_of
from harness.storm import jobs
from shardmill.client import Encode


@pytest.fixture(scope="session")
def spec(tokenizer):
    return Encode(tokenizer=tokenizer, shard_size="20kB")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return jobs.corpus(tmp_path_factory.mktemp("faults") / "a.jsonl", 5000)


@pytest.fixture(scope="session")
def expected(mill, spec, corpus):
    mill.submit(spec, corpus, output=corpus.with_name("out")).wait(120)
    return result_of(corpus.with_name("out"))
