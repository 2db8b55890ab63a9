"""What train-bpe writes, as tokenizers and transformers see it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models
from transformers import AutoTokenizer

from harness import corpora
from harness.trainers import model_of, splitter, with_tokenizers
from shardmill.client import TrainBpe
from shardmill.tasks.jobs.bpe import plain

SPECIAL = ("<|endoftext|>", "<pad>", "<｜用户｜>")
TEXTS = corpora.texts(300)


@pytest.fixture(scope="module", params=["gpt2", "gpt4", "o200k"])
def trained(request, mill, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    spec = TrainBpe(
        vocab_size=1500, pretokenizer=request.param, special_tokens=SPECIAL, shard_size="9kB"
    )
    corpus = corpora.write_jsonl(folder / "corpus.jsonl", TEXTS)
    mill.submit(spec, corpus, output=folder / "out").wait(120)
    return spec, folder / "out", AutoTokenizer.from_pretrained(folder / "out")


def test_all_files_hold_what_tokenizers_would_have_trained(trained):
    spec, out, _ = trained
    reference = with_tokenizers(TEXTS, spec)
    assert model_of((out / "tokenizer.json").read_bytes()) == reference
    assert models.BPE.read_file(str(out / "vocab.json"), str(out / "merges.txt")) == reference


def test_transformers_knows_the_special_tokens_and_keeps_the_pretokenizer(trained):
    spec, _, tokenizer = trained
    assert (tokenizer.eos_token, len(tokenizer)) == (SPECIAL[0], 1500)
    assert set(tokenizer.all_special_tokens) == set(SPECIAL)
    assert tokenizer.encode("".join(SPECIAL)) == [0, 1, 2]
    text = "It'S 12345.\n\n(so)"
    cut = tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    expected = splitter(spec.pretokenizer).pre_tokenize_str(text)
    assert [span for _, span in cut] == [span for _, span in expected]


@given(st.lists(st.text() | st.sampled_from([*SPECIAL, " .", " 's", "Ġ", "\r\n", *TEXTS[:3]])))
def test_any_text_decodes_to_itself(trained, pieces):
    _, _, tokenizer = trained
    assert tokenizer.decode(tokenizer.encode("".join(pieces))) == "".join(pieces)


def test_classic_writes_a_vocabulary_and_merges_but_no_tokenizer(mill, tmp_path, out):
    texts, spec = ["low lowest lower newest newer"], TrainBpe(pretokenizer="classic")
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", texts)
    summary = mill.submit(spec, corpus, output=out).wait(120)
    assert summary.files == ["vocab.json", "merges.txt", "codes.txt"]
    assert (out / "merges.txt").read_text().startswith("#version: 0.2\nw e\nl o\ne we\nn ewe\n")
    assert json.loads((out / "vocab.json").read_bytes()) == plain.train(texts, spec).ids
    assert "ran out of pairs" in summary.warnings[0]
