import json

from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.tasks.corpus.parsing import Wanted, record_of
from shardmill.tasks.corpus.records import Origin
from shardmill.tasks.jobs.encode.kernels.unquote import texts_in

PIECES = [
    *(
        bytes([byte])
        for byte in b'{}[]:,"\\ \n\t\x00\x1f\x7f\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf8\xff01-.eu'
    ),
    *(b'"text"', b'"a":', b"\\ud83d", b"\\ude00", b"\\u00", b"\\u0000", b"\\uDBFF\\uDFFF", b"null"),
    *(b"\xed\xa0\x80", b"\xe0\x9f\xbf", b"\xf4\x90\x80\x80", b"\xf0\x8f\xbf\xbf", b"\xc1\xbf"),
]
SCALARS = st.one_of(
    st.text(max_size=9),
    st.integers(-(10**9), 10**9),
    st.sampled_from([None, True, False, 0.5, -12.25, 1e-07, -2.5e30]),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "a", ""]), inner, max_size=2)
    ),
    max_leaves=5,
)
LINES = st.builds(
    lambda others, text, is_ascii: json.dumps(
        {**others, "text": text, "z": 1}, ensure_ascii=is_ascii
    ).encode(),
    st.dictionaries(st.text(max_size=5), VALUES, max_size=2),
    st.text(max_size=30),
    st.booleans(),
)


def text_in(line, name):
    """Between two good lines, which it must not disturb."""
    good = b'{"text": "good"}\n'
    first, (text, start, end), last = zip(*texts_in([good, line, good], name), strict=True)
    assert first == last == (b"good", 10, 14)
    assert text == (json.loads(b'"%b"' % line[start:end]).encode() if end else b"")
    return text if end else None


def parsed(line):
    record = record_of(0, Wanted(["text"]), Origin(), (1, line))
    return record.text.encode() if hasattr(record, "text") else None


@settings(max_examples=300)
@given(LINES)
def test_it_reads_every_line(line):
    assert text_in(line + b"\r\n", b"text") == parsed(line)


@settings(max_examples=40)
@given(LINES)
def test_what_it_takes_of_a_damaged_line_is_what_the_parser_gives(line):
    for at in range(len(line) + 1):
        for piece in [b"", *PIECES]:
            for damaged in (
                line[:at] + piece + line[at:],
                line[:at] + piece + line[at + 1 :],
                line[:at] + piece,
            ):
                assert text_in(damaged, b"text") in (None, parsed(damaged))


def test_every_character_in_both_spellings():
    text = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    for is_ascii in (False, True):
        assert (
            text_in(json.dumps({"text": text}, ensure_ascii=is_ascii).encode(), b"text")
            == text.encode()
        )


def test_a_deep_value_is_left_to_the_parser():
    def nested(depth):
        return b'{"text": "a", "b": %b{"c": 1}%b}' % (b"[" * depth, b"]" * depth)

    assert [text_in(nested(depth), b"text") for depth in (20, 70)] == [b"a", None]


def test_a_repeated_field_is_left_to_the_parser():
    assert text_in(b'{"text": "a", "te\\u0078t": "b"}', b"text") is None
    assert text_in(b'{"text": "a", "text": 1}', b"text") is None


def test_bytes_are_checked_wherever_they_fall_in_a_vector():
    pieces = [
        *PIECES,
        *(each.encode() for each in "é€😀"),
        b"\xf0\x9f\x98",
        b"\xe2\x82",
        b"\x80" * 5,
    ]
    for before in range(56, 68):
        for first in pieces:
            for second in pieces:
                line = b'{"text": "%b%b%bz"}' % (b"a" * before, first, second)
                is_mended = b"\\ud" in line.lower()
                assert text_in(line, b"text") in (parsed(line), None if is_mended else 0), line
