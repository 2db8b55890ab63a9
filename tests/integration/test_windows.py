from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.models import WordPiece
from transformers import AutoTokenizer

from harness import corpora, english, models
from shardmill.tasks.jobs.neural.ner import joined, spans_of, tag_of
from shardmill.tasks.jobs.neural.text.reader import Reader
from shardmill.tasks.jobs.neural.text.windows import windows_of

TEXTS = st.lists(st.sampled_from(["a", "Word", " ", ". ", "\n", "Ardra", "日本", "🎉", "é"])).map(
    "".join
)


@pytest.fixture(
    scope="module", params=["dslim/bert-base-NER", "deepset/tinyroberta-squad2", models.T5]
)
def reader(request):
    return Reader(AutoTokenizer.from_pretrained(request.param))


@given(text=TEXTS, size=st.integers(2, 20), share=st.sampled_from([0, 2, 3]))
def test_windows_cover_every_token_and_every_short_run(reader, text, size, share):
    tokens, overlap = reader.tokens(text * 3), share and size // share
    windows = windows_of(tokens, size, overlap)
    assert (windows[0].start, windows[-1].stop) == (0, len(tokens))
    assert max(map(len, windows)) <= size
    for before, after in pairwise(windows):
        assert before.start < after.start
        assert before.stop - after.start >= overlap if overlap else before.stop == after.start


def test_a_text_read_in_pieces_has_the_tokens_of_the_whole(reader):
    # WordPiece would lose whole words to rare letters, so there the reader differs on purpose.
    is_wordpiece = isinstance(reader.tokenizer.backend_tokenizer.model, WordPiece)
    text = " ".join(english.texts(3000) if is_wordpiece else corpora.texts(700))
    whole = reader.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    tokens = reader.tokens(text)
    assert len(text) > 150_000
    assert tokens.ids.tolist() == whole.input_ids
    assert tokens.ends.tolist() == [end for _, end in whole.offset_mapping]


def test_inputs_are_wrapped_as_the_tokenizer_would(reader):
    first, second = (reader.tokens(text).ids.tolist() for text in ("Who is it?", "It is me."))
    pair, wrapped = reader.tokenizer("Who is it?", "It is me."), reader.wrap(first, second)
    assert wrapped.ids == pair.input_ids
    assert (wrapped.types or [0] * len(pair.input_ids)) == pair.get(
        "token_type_ids", [0] * len(pair.input_ids)
    )
    assert wrapped.ids[wrapped.start :][: len(second)] == second
    assert reader.wrap(first).ids == reader.tokenizer("Who is it?").input_ids


def test_a_spelled_special_token_stays_text(reader):
    assert reader.wrap([]).ids[-1] not in reader.tokens("a [SEP] b </s>").ids


@pytest.mark.parametrize(
    "names",
    [
        ["B-PER", "I-PER", "B-PER", "O", "I-LOC", "O"],
        ["B-PER", "E-PER", "S-PER", "O", "S-LOC", "O"],
        ["I-PER", "L-PER", "I-PER", "O", "LOC", "O"],
    ],
)
def test_entities_are_whole_words_in_any_scheme(reader, names):
    text = "Ardra Zyxwel Quirinius in Lodz."
    tokens = reader.tokens(text)
    labels = np.full(len(tokens), 3)  # Only a word's first token counts.
    labels[tokens.word_starts[:-1]] = range(6)
    found = spans_of(tokens, labels, list(map(tag_of, names)))
    assert [(label, text[start:end]) for label, start, end in found] == [
        ("PER", "Ardra Zyxwel"),
        ("PER", "Quirinius"),
        ("LOC", "Lodz"),
    ]


def test_windows_hand_over_outside_an_entity():
    tags = list(map(tag_of, ["O", "B-X", "I-X"]))
    left, right = np.array([0, 0, 0, 0, 1, 2, 2, 2]), np.array([0, 0, 0, 1, 2, 2, 2, 0])
    assert joined([range(8), range(2, 10)], [left, right], tags).tolist() == [
        0,
        0,
        0,
        0,
        0,
        1,
        2,
        2,
        2,
        0,
    ]
