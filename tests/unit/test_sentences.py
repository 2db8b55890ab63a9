import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.tasks.api.sentences import sentences_of

PIECES = ["a", "Word", " ", ". ", "\n", "15", "日本。", "🎉", '"', "?", "e.g.", "_", "..."]


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "Dr. J. R. Smith left the U.S. Navy. |He was 3.5 m away! |“Why?” |No."),
        ("en", "A title\n\n|It wraps in New\nYork.\r\n\r\n|- one\n|- two\n|3. Three"),
        ("en", "今日は。|明日は？"),
        ("en", '"What?" she asked... |Then'),
        ("en", "the train was late. |nobody told us why. |is it? |it was expensive."),
        ("en", "It is on March 15. |Please come. |We open at 9. |dogs are not allowed."),
        ("en", "call me. |i live at no. 5, see www.Example.com. |it broke.|The box was fine"),
        (
            "en",
            "it never came.|i chose plan b. |it is in the u.s. |my order, e.g. this one, is late",
        ),
        ("en", 'It is 5" wide. |The other is 7" long.'),
        ("de", "Er kam am 15. März. |Sie wurde z.B. die 2. Siegerin. |das war gut."),
    ],
)
def test_sentences(language, marked):
    text = marked.replace("|", "")
    found = [text[span.start : span.stop] for span in sentences_of(text, language)]
    assert found == [part.strip() for part in marked.split("|")]


def test_a_chat_message_as_long_as_a_wrapped_line_ends_before_the_next():
    first = "I ordered the blue jacket last week and it never came"
    assert len(sentences_of(f"{first}\nPlease refund me", short_lines_end=True)) == 2
    assert len(sentences_of(f"{first} to New\nYork", short_lines_end=True)) == 1


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["en", "de"]), st.booleans())
def test_sentences_leave_out_only_spaces(text, language, short_lines_end):
    spans = sentences_of(text, language, short_lines_end=short_lines_end)
    kept = "".join(text[span.start : span.stop] for span in spans)
    assert "".join(kept.split()) == "".join(text.split())
