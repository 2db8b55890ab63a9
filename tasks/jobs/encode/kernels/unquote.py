"""Take the texts out of JSON lines as UTF-8, with no Python string between.

The kernel checks all of a line. One that it is not sure of, valid or not, is left to the real
parser.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardmill.tasks.jobs.encode.kernels.jit import (
    I64,
    U8,
    Text,
    byte_at,
    bytes_within,
    copy_64,
    four_bytes_at,
    helper,
    kernel,
    lowest_bit_in,
)

_OPEN, _CLOSE, _COLON, _COMMA, _QUOTE, _BACKSLASH, _U, _ZERO, _NINE = b'{}:,"\\u09'
_OPEN_LIST, _CLOSE_LIST, _MINUS, _PLUS, _POINT, _F = b"[]-+.f"
_EXPONENTS = tuple(b"eE")
_DEEPEST = 32
_NULL, _TRUE, _ALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"alse"))
_SPACES = tuple(b" \t\r\n")
_GAP = 64
_PADDING = bytes(_GAP)  # No valid line holds a 0, so that ends every loop.
_GIVEN_UP, _NOTHING = -1, (0, 0, 0)
_EDGE = -1 << 60  # A character starts in one of these last four bytes.
_NEVER_AFTER = ((0xE0, 0x80, 0x9F), (0xED, 0xA0, 0xBF), (0xF0, 0x80, 0x8F), (0xF4, 0x90, 0xBF))

_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -(1 << 16))
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Found(NamedTuple):
    """Each line's text, with its start and end in the line. Other lines have the end 0."""

    texts: list[bytes]
    starts: list[int]
    ends: list[int]


def texts_in(lines: Sequence[bytes], name: bytes) -> Found:
    given = np.frombuffer(_PADDING.join([*lines, b""]), np.uint8)
    ends, out = np.fromiter(map(len, lines), np.int64), np.empty(len(given), np.uint8)
    starts, sizes = np.empty_like(ends), np.zeros(len(ends) + 1, np.int64)
    _find_all(given, np.frombuffer(name, np.uint8), out, sizes, starts, ends)
    utf8 = out[: sizes[-1]].tobytes()
    texts = [utf8[first:last] for first, last in pairwise(sizes.tolist())]
    return Found(texts, starts.tolist(), ends.tolist())


@helper
def _past_spaces(line: Text, at: int) -> int:
    while byte_at(line, at) in _SPACES:
        at += 1
    return at


@helper
def _ill_formed(line: Text, at: int) -> int:
    """Return a bit for each of the next 64 bytes at which they show that they are no UTF-8.

    A character's first byte tells how many later ones follow:

        bytes       61  C3 A9  E2 82 AC
        expected     .   .  1   .  1  1
    """
    expected = bytes_within(line, at, 0xC2, 0xF4) << 1
    expected |= bytes_within(line, at, 0xE0, 0xF4) << 2 | bytes_within(line, at, 0xF0, 0xF4) << 3
    wrong = expected ^ bytes_within(line, at, 0x80, 0xBF)
    wrong |= bytes_within(line, at, 0xC0, 0xC1) | bytes_within(line, at, 0xF5, 0xFF)
    # These second bytes would spell a shorter character, a surrogate, or one past U+10FFFF.
    for first, low, high in _NEVER_AFTER:
        wrong |= bytes_within(line, at, first, first) << 1 & bytes_within(line, at, low, high)
    return wrong


@helper
def _plain_bytes(line: Text, at: int) -> int:
    """Count the bytes of valid UTF-8 before the next quote, backslash or control, to about 60."""
    stops = bytes_within(line, at, _QUOTE, _QUOTE) | bytes_within(line, at, _BACKSLASH, _BACKSLASH)
    stops |= bytes_within(line, at, 0, 0x1F) | _EDGE & ~bytes_within(line, at, 0x80, 0xBF)
    plain = lowest_bit_in(stops, -1)
    if bytes_within(line, at, 0x80, 0xFF) and lowest_bit_in(_ill_formed(line, at), -1) <= plain:
        return _GIVEN_UP
    return plain


@helper
def _escaped_at(line: Text, at: int) -> int:
    r"""Return the number that a \uXXXX spells, or a negative one if it spells none."""
    code = 0 if byte_at(line, at) == _BACKSLASH and byte_at(line, at + 1) == _U else -1
    for digit in range(at + 2, at + 6):
        code = code * 16 + _HEX[byte_at(line, digit)]
    return code


@helper
def _length_of(code: int) -> int:
    """Return a code point's length in UTF-8, or 0 if it is no character."""
    if code < 0 or code > 0x10FFFF or 0xD800 <= code < 0xE000:
        return 0
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@helper
def _string(line: Text, at: int, out: U8, size: int) -> tuple[int, int]:
    """Unescape a string into `out`, from after its first quote.

    Return the place after its last quote, and the new size of `out`.
    """
    while True:
        copy_64(line, at, out, size)
        plain = _plain_bytes(line, at)
        if plain == _GIVEN_UP:
            return _GIVEN_UP, size
        at, size = at + plain, size + plain
        lead = byte_at(line, at)
        if lead == _QUOTE:
            return at + 1, size
        if lead == _BACKSLASH and _UNESCAPED[byte_at(line, at + 1)]:
            out[size] = _UNESCAPED[byte_at(line, at + 1)]
            at, size = at + 2, size + 1
        elif lead == _BACKSLASH:
            code, at = _escaped_at(line, at), at + 6
            if 0xD800 <= code < 0xDC00 and 0xDC00 <= _escaped_at(line, at) < 0xE000:
                code, at = 0x10000 + (code - 0xD800 << 10) + _escaped_at(line, at) - 0xDC00, at + 6
            length = _length_of(code)
            if length == 0:
                return _GIVEN_UP, size
            for later in range(length - 1, 0, -1):
                out[size + later], code = 0x80 | code & 0x3F, code >> 6
            # The first of several bytes starts with as many 1 bits: 0b1110_0000 for three.
            out[size] = code | 0xFF00 >> length & 0xFF if length > 1 else code
            size += length
        elif lead < 0x20:
            return _GIVEN_UP, size


@helper
def _digits_end(line: Text, start: int) -> int:
    end = start
    while _ZERO <= byte_at(line, end) <= _NINE:
        end += 1
    return end if 0 < end - start < 20 else _GIVEN_UP


@helper
def _scalar_end(line: Text, start: int) -> int:
    """Return the end of null, true, false or a number."""
    if four_bytes_at(line, start) in (_NULL, _TRUE):
        return start + 4
    if byte_at(line, start) == _F and four_bytes_at(line, start + 1) == _ALSE:
        return start + 5
    start += byte_at(line, start) == _MINUS
    end = _digits_end(line, start)
    if end == _GIVEN_UP or (byte_at(line, start) == _ZERO and end - start > 1):
        return _GIVEN_UP
    if byte_at(line, end) == _POINT:
        end = _digits_end(line, end + 1)
    if end != _GIVEN_UP and byte_at(line, end) in _EXPONENTS:
        return _digits_end(line, end + 1 + (byte_at(line, end + 1) in (_MINUS, _PLUS)))
    return end


@helper
def _value_end(line: Text, at: int, scratch: U8, size: int) -> int:
    """Return the end of any value. Its strings are unescaped into `scratch`, from `size` on.

    After a leading 1, `nesting` has a bit for each bracket that is open: 0b110 inside {"a": [ ] }.
    """
    nesting, is_key = 1, False
    while nesting >> _DEEPEST == 0:
        at = _past_spaces(line, at)
        lead = byte_at(line, at)
        if lead == _QUOTE:
            at, _ = _string(line, at + 1, scratch, size)
        elif is_key:
            return _GIVEN_UP
        elif lead in (_OPEN, _OPEN_LIST):
            nesting, at = nesting << 1 | (lead == _OPEN), _past_spaces(line, at + 1)
            if not _closes(line, at, nesting):
                is_key = lead == _OPEN
                continue
        else:
            at = _scalar_end(line, at)
        if at == _GIVEN_UP:
            return _GIVEN_UP
        while not is_key and nesting > 1 and _closes(line, _past_spaces(line, at), nesting):
            nesting, at = nesting >> 1, _past_spaces(line, at) + 1
        if nesting == 1:
            return at
        at = _past_spaces(line, at)
        if byte_at(line, at) != (_COLON if is_key else _COMMA):
            return _GIVEN_UP
        at, is_key = at + 1, not is_key and nesting & 1 == 1
    return _GIVEN_UP


@helper
def _closes(line: Text, at: int, nesting: int) -> bool:
    return byte_at(line, at) == (_CLOSE if nesting & 1 else _CLOSE_LIST)


@helper
def _find(
    line: Text, at: int, line_end: int, name: Text, out: U8, size: int
) -> tuple[int, int, int]:
    """Add the value of this name to `out`. Return its new size, and the value's start and end."""
    start = end = 0
    at, separator = _past_spaces(line, at), _OPEN
    while byte_at(line, at) == separator:
        at, separator = _past_spaces(line, at + 1), _COMMA
        if byte_at(line, at) != _QUOTE:
            return _NOTHING
        at, key_end = _string(line, at + 1, out, size)
        if at == _GIVEN_UP or byte_at(line, _past_spaces(line, at)) != _COLON:
            return _NOTHING
        is_wanted = key_end - size == len(name)
        if is_wanted:
            for index in range(len(name)):
                is_wanted = is_wanted and out[size + index] == name[index]
        value = _past_spaces(line, _past_spaces(line, at) + 1)
        if is_wanted and (end or byte_at(line, value) != _QUOTE):
            return _NOTHING
        if is_wanted:
            at, size = _string(line, value + 1, out, size)
            start, end = value + 1, at - 1
        else:
            at = _value_end(line, value, out, size)
        if at == _GIVEN_UP:
            return _NOTHING
        at = _past_spaces(line, at)
    is_whole = byte_at(line, at) == _CLOSE and _past_spaces(line, at + 1) == line_end
    return (size, start, end) if is_whole else _NOTHING


@kernel
def _find_all(lines: Text, name: Text, out: U8, sizes: I64, starts: I64, ends: I64) -> None:
    """Note the size of `out` after each line. `ends` come as the lines' lengths."""
    at = 0
    for number in range(len(ends)):
        line_end = at + ends[number]
        size, start, end = _find(lines, at, line_end, name, out, sizes[number])
        starts[number], ends[number] = start - at, max(end - at, 0)
        sizes[number + 1], at = max(size, sizes[number]), line_end + _GAP
