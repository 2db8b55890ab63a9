import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import english
from shardmill.tasks.jobs.annotate.pieces import LONGEST_WHOLE, LONGEST_WORD, pieces_of

RUNS = ["a", "word ", "One. ", "\n", "\n\n", " ", "!", "e\u0301", "中文。", "👩\u200d🚀"]


@given(st.lists(st.tuples(st.sampled_from(RUNS), st.integers(1, 30_000)), max_size=5))
def test_the_pieces_are_the_text_and_each_is_bounded(runs):
    text = "".join(run * times for run, times in runs)
    pieces = list(pieces_of(text))
    assert "".join(piece for _, piece in pieces) == text
    for offset, piece in pieces:
        assert text.startswith(piece, offset)
        assert 0 < len(piece) <= LONGEST_WHOLE
        assert max(map(len, piece.split()), default=0) <= LONGEST_WORD


def test_an_ordinary_text_stays_whole():
    text = " ".join(english.sentences(900))[:LONGEST_WHOLE]
    assert list(pieces_of(text)) == [(0, text)]


@pytest.mark.parametrize(("gap", "ending"), [("\n\n", "\n\n"), (" ", (". ", "! ", "? "))])
def test_a_long_one_is_cut_at_paragraphs_or_else_sentences(gap, ending):
    text = gap.join(" ".join(english.sentences(9, seed)) for seed in range(500))
    *pieces, _ = (piece for _, piece in pieces_of(text))
    assert len(pieces) > 20
    assert all(piece.endswith(ending) and not piece.endswith("Mr. ") for piece in pieces)


def test_a_mark_stays_with_its_letter():
    assert {piece[0] for _, piece in pieces_of("e\u0301\u0323" * 30_000)} == {"e"}
