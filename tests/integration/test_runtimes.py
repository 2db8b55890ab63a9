"""Runtimes and precisions: what is chosen, what a job keeps, and that the rows stay the same."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from harness import corpora, english, models
from harness.processes import shardmill, until
from shardmill.broker.settings import Settings
from shardmill.client import (
    AsyncClient,
    Generate,
    Ner,
    Qa,
    Sentiment,
    Summarize,
    Translate,
    UsageError,
)
from shardmill.tasks.jobs.neural.text.reader import Reader


@pytest.mark.parametrize(
    "spec",
    [
        Translate(source="en", target="de", model=models.T5),
        Summarize(method="abstractive", model=models.T5, max_new_tokens=30),
    ],
)
def test_ctranslate2_writes_what_transformers_does(device, monkeypatch, spec):
    converted = models.rows_here(spec, [models.LONDON])
    monkeypatch.setattr("shardmill.tasks.jobs.neural.job_type.CONVERTIBLE", ())
    assert models.rows_here(spec, [models.LONDON]) == converted


def test_two_workers_convert_one_model_at_once(tmp_path):
    command = (
        "translate",
        "--source=en",
        "--target=de",
        "--model",
        models.T5,
        "--text",
        "Good morning.",
    )
    with ThreadPoolExecutor(2) as threads:
        cache = Settings.load().cache_dir
        for each in cache.iterdir():
            if not each.name.startswith("ctranslate2"):
                (tmp_path / each.name).symlink_to(each)
        env = {"SHARDMILL_CACHE_DIR": str(tmp_path), "SHARDMILL_PRECISION": ""}
        runs = list(threads.map(lambda _: shardmill(*command, env=env), range(2)))
    assert [json.loads(run.stdout)["translation"] for run in runs] == ["Guten Morgen."] * 2
    assert "in int8" in runs[0].stderr
    assert len(list(tmp_path.glob("ctranslate2*/*/model.bin"))) == 1


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_lower_precision_keeps_clear_labels(gpu_mill, precision):
    texts = ["I love it.", "It broke at once, and I hate it.", models.FILLER * 40]
    exact, rounded = (
        gpu_mill.run(Sentiment(precision=each), texts) for each in ("float32", precision)
    )
    assert [row.label for row in rounded] == [row.label for row in exact]
    assert [row.score for row in rounded] == pytest.approx([row.score for row in exact], abs=0.05)


def test_a_job_keeps_the_precision_that_it_began_with(tmp_path, out):
    corpus = tmp_path / "a.jsonl"
    corpus.write_text('{"text": "Good."}\n{"no": "text"}\n')
    command = "sentiment", corpus, "-o", out, "--model", models.tiny_classifier(tmp_path / "model")
    assert shardmill(*command).returncode == 3
    retried = shardmill(*command, "--retry", env={"SHARDMILL_PRECISION": "int8"})
    assert "keeps its own precision, float32" in retried.stderr
    manifest = json.loads((out / "manifest.json").read_text())
    assert (
        manifest["settings"].items() >= {"precision": "float32", "runtime": "transformers"}.items()
    )
    assert manifest["digests"]["precision"] == "float32"
    assert "the precision has changed" in shardmill(*command, "--precision", "int8").stderr


def test_calls_with_their_own_options_each_get_their_own_rows(gpu_cluster):
    text = "Ada Lovelace moved to London in 1835."
    specs = [
        *(Ner(engine="transformers", labels=[label]) for label in ("PER", "LOC", "CITY")),
        *(
            Qa(model=models.QA, question=question)
            for question in ("Who moved?", "When did Ada move to London?")
        ),
        *(Generate(model=models.CHAT, max_new_tokens=n, temperature=n, seed=n) for n in (1, 2)),
    ]

    async def call(at_once):
        async with AsyncClient(gpu_cluster.address.url) as mill:
            groups = [specs] if at_once else [[spec] for spec in specs]
            calls = [[mill.run(spec, [text]) for spec in group] for group in groups]
            return [r for own in calls for r in await asyncio.gather(*own, return_exceptions=True)]

    alone, together = (asyncio.run(call(at_once)) for at_once in (False, True))
    assert isinstance(together.pop(2), UsageError)
    assert "has no label CITY" in str(alone.pop(2))
    assert [own[0].entities[0].text for own in together[:2]] == ["Ada Lovelace", "London"]
    assert [own[0].answer for own in together[2:4]] == ["Ada Lovelace", "1835"]
    assert together[4:] == alone[4:]


def test_a_call_joins_the_batch_of_a_bulk_unit(gpu_mill, tmp_path, out):
    spec = Generate(model=models.CHAT, raw=True, max_new_tokens=4)
    [alone] = gpu_mill.run(spec, ["One, two, three,"])
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", ["1 2 3 4 5 6 7", "a b c d e f g"])
    bulk = spec.model_copy(update={"max_new_tokens": 150})
    job = gpu_mill.submit(bulk, corpus, output=out)
    until(lambda: (status := job.status()).is_reading and status.stage.done)
    assert gpu_mill.run(spec, ["One, two, three,"]) == [alone]
    assert job.status().records.read == 0
    expected = gpu_mill.run(bulk, ["1 2 3 4 5 6 7", "a b c d e f g"])
    assert [row.completion for row in job.results()] == [row.completion for row in expected]


@pytest.fixture(scope="module", params=["dslim/bert-base-NER", Sentiment().model])
def reader(request):
    return Reader(transformers.AutoTokenizer.from_pretrained(request.param))


WORDS = [*english.sentences(3), *" \n\t.'-éİ語❤️™\u200b\u0301\ufe0f\xa0\0", "[SEP]", "x" * 120, "Ｐ"]


@given(texts=st.lists(st.lists(st.sampled_from(WORDS)).map("".join), max_size=5))
def test_cached_words_have_the_tokens_that_they_have_in_their_text(reader, texts):
    for text, cached in zip(texts, reader.tokens_of(texts), strict=True):
        assert np.array_equal(cached.columns, reader.tokens(text).columns)
