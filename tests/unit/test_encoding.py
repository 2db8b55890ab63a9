"""The kernels' encoder against tokenizers."""

import json
import random
import unicodedata
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from harness import corpora
from harness.trainers import with_kernels
from shardmill.client import TrainBpe
from shardmill.tasks.jobs.bpe.export import Trained
from shardmill.tasks.jobs.bpe.plain import pretokenize
from shardmill.tasks.jobs.encode import byte_level, metaspace, plain
from shardmill.tasks.jobs.encode.compiled import CompiledEncoder
from shardmill.tasks.jobs.encode.encoders import encoder_for
from shardmill.tasks.jobs.encode.kernels import forms, word_cache
from shardmill.tasks.jobs.encode.kernels.characters import BREAK
from shardmill.tasks.jobs.encode.kernels.forms import normalized
from shardmill.tasks.jobs.encode.kernels.scan import PADDING

TEXTS = [*corpora.texts(300), "a" * 300, " " * 200, "<b> <b> " * 30]
PIECES = [*"'sſ1 \r\n.é▁\ufdd0\u0301ﬁ\0", "<b>", "<b>b", "  ", "<|endoftext|>", "a" * 70, "qzq"]
texts = st.lists(
    st.lists(
        st.text(max_size=9) | st.sampled_from(PIECES) | st.sampled_from(TEXTS), max_size=9
    ).map("".join),
    max_size=5,
)
LLAMA = {"pretokenizer": "metaspace"}


@cache
def trained(**options):
    spec = TrainBpe(vocab_size=1500, **options)
    return Trained(spec, *with_kernels(TEXTS, spec)).content("tokenizer.json")


def with_added(**flags):
    def change(tokenizer):
        tokenizer.add_tokens([AddedToken(each, **flags) for each in ("<b>", "<b>b", "  ", "é.")])

    return change


def with_steps(normalizer=None, pre_tokenizer=None):
    def change(tokenizer):
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer

    return change


def edited(edit):
    def change(tokenizer):
        edit(config := json.loads(tokenizer.to_str()))
        return Tokenizer.from_str(json.dumps(config))

    return change


def with_whole_words(config):
    config["model"]["vocab"] |= {"qzq": 1500, "Ġqzq": 1501, "a" * 70: 1502}
    config["model"]["ignore_merges"] = True
    del config["model"]["merges"][::7]


def as_mistral_extended(config):
    first = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    config |= metaspace.lossless_steps([], [first], [])


def crossing_a_space(config):
    config["model"]["vocab"][".▁"] = 1500
    config["model"]["merges"].insert(0, [".", "▁"])


LLAMA_2 = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
CASES = {
    **{
        name: ({"pretokenizer": name}, None)
        for name in ("gpt2", "gpt4", "o200k", "tekken", "smollm", "deepseek")
    },
    "qwen": ({"pretokenizer": "qwen", "normalize": "nfc"}, with_added(normalized=False)),
    "superwords": ({"superword_from": 1000, "normalize": "nfkc"}, with_added(normalized=True)),
    "added tokens that strip": ({}, with_added(lstrip=True)),
    "neox": ({"pretokenizer": "gpt2", "normalize": "nfc"}, with_added(normalized=True)),
    "an added token in a special one": (
        {},
        lambda tokenizer: tokenizer.add_tokens([AddedToken("oftex", normalized=False)]) and None,
    ),
    "llama 3": ({"pretokenizer": "gpt4"}, edited(with_whole_words)),
    "a missing byte": (
        {},
        edited(
            lambda config: config["model"]["vocab"].pop("ÿ") and config["model"]["vocab"].pop("Ā")
        ),
    ),
    "shuffled merges": (
        {},
        edited(lambda config: random.Random(0).shuffle(config["model"]["merges"])),
    ),
    "metaspace": (LLAMA, with_added(normalized=False)),
    "metaspace, normalized": (LLAMA | {"normalize": "nfkc"}, with_added(normalized=True)),
    "llama 2": (LLAMA, with_steps(LLAMA_2)),
    "mistral": (
        LLAMA,
        with_steps(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    ),
    "mistral, extended": (LLAMA, edited(as_mistral_extended)),
    "gemma": (LLAMA, edited(crossing_a_space)),
}


def encoders_of(name):
    options, change = CASES[name]
    tokenizer = Tokenizer.from_str(trained(**options))
    tokenizer = (change and change(tokenizer)) or tokenizer
    tokenizer.encode_special_tokens = True
    encode = encoder_for(tokenizer.to_str().encode(), is_classic=False)
    assert isinstance(encode, CompiledEncoder)
    return (
        lambda texts: [ids.tolist() for ids in encode(texts)],
        lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts)],
    )


kept_encoders_of = cache(encoders_of)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=100)
@given(texts=texts)
def test_the_ids_are_tokenizers(name, texts):
    ours, theirs = kept_encoders_of(name)
    assert ours(texts) == theirs(texts)


def with_token(content, **flags):
    def change(config):
        plain = dict.fromkeys(("special", "normalized", "lstrip", "rstrip", "single_word"), False)
        config["added_tokens"].append({"id": 1500, "content": content} | plain | flags)

    return change


def merging_a_byte(config):
    config["model"]["vocab"]["<0x07>▁"] = 1500
    config["model"]["merges"].insert(0, ["<0x07>", "▁"])


def with_whole_words_and_no_nul(config):
    config["model"]["vocab"]["ĀĀĀ"] = config["model"]["vocab"].pop("Ā")
    config["model"]["ignore_merges"] = True


@pytest.mark.parametrize(
    ("options", "edit", "text"),
    [
        ({"normalize": "nfkc"}, with_token("ﬁx", normalized=True), "a fix"),
        ({}, with_token("<b>", id=1600), "a<b>"),
        ({}, with_token("x" * 600), "x" * 601),
        ({}, with_token(""), "ab"),
        ({}, with_whole_words_and_no_nul, "\0\0\0"),
        (LLAMA, merging_a_byte, "\a a"),
    ],
)
def test_an_odd_tokenizer_gives_tokenizers_ids_too(options, edit, text):
    edit(config := json.loads(trained(**options)))
    [ids] = encoder_for(json.dumps(config).encode(), is_classic=False)([text])
    assert ids.tolist() == Tokenizer.from_str(json.dumps(config)).encode(text).ids


def test_a_long_piece_is_normalized_in_stretches(monkeypatch):
    monkeypatch.setattr(forms, "_STRETCH", 3)
    text = "".join(random.Random(0).choices("Ａﬁｶﾞ\u0301\u0323ㄱㅏ", k=3000))
    expected = normalizers.NFKC().normalize_str(text).encode()
    assert normalized(text.encode() + PADDING, "NFKC") == expected + PADDING


@settings(max_examples=100)
@given(text=st.text("ab eto.é\n", max_size=200) | st.sampled_from(TEXTS))
def test_the_kernels_equal_their_plain_twin(text):
    model = json.loads(trained())["model"]
    ranks = {tuple(pair): rank for rank, pair in enumerate(model["merges"])}
    words = (byte_level.spell(word.encode()) for word in pretokenize(text, TrainBpe()))
    expected = [model["vocab"][token] for word in words for token in plain.tokens_of(word, ranks)]
    assert kept_encoders_of("o200k")[0]([text]) == [expected]


@pytest.mark.parametrize("name", ["o200k", "metaspace", "llama 3"])
def test_a_tiny_cache_and_tiny_windows_change_no_id(monkeypatch, name):
    monkeypatch.setattr(word_cache, "_SIZES", (64, 128, 256))
    monkeypatch.setattr(word_cache, "WINDOW", 100)
    ours, theirs = encoders_of(name)
    genome = "".join(random.Random(0).choices("aeto", k=5000))
    many = [*corpora.texts(1500, seed=2), "", f"a {genome} b {'a' * 999}", *TEXTS, ""]
    assert ours(many) == ours(many) == theirs(many)


@pytest.mark.timeout(60)  # Time that grew with its square would take hours.
def test_a_word_of_five_megabytes():
    ours, theirs = kept_encoders_of("gpt2")
    word = "".join(random.Random(0).choices("aeto", k=5_000_000))
    assert ours([word])[0][:50_000] == theirs([word[:200_000]])[0][:50_000]


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_every_character_is_normalized_as_tokenizers_does_it(form):
    known = [
        c for c in map(chr, range(0x30000)) if unicodedata.category(c) not in ("Cs", "Cn", "Co")
    ]
    marks = [each for each in known if unicodedata.combining(each)]
    given = [f"{each} e{each} ᄀ{each}" for each in known]
    given += [
        unicodedata.normalize("NFD", each) for each in known if unicodedata.decomposition(each)
    ]
    given += [f"{mark}\u0301 é{mark} x\u0345{mark} x{mark}\u0334 각" for mark in marks]
    normalize = getattr(normalizers, form)().normalize_str
    buffer = BREAK.join([*map(str.encode, given), PADDING])
    assert normalized(buffer, form).split(BREAK)[: len(given)] == [
        normalize(t).encode() for t in given
    ]
