"""Find the pre-tokens in UTF-8 text: the patterns of `patterns.py`, written out by hand.

Many texts are scanned as one buffer. The byte 0xFF, which UTF-8 never uses, stands between them
and pads the end, so the scanners need no bounds check:

    Hello world ␃ the next text ␃␃␃␃␃␃␃␃␃␃␃␃␃␃␃␃      ␃ is BREAK
"""

from collections.abc import Iterator

import numpy as np

from shardmill.tasks.bpe.kernels.jit import (
    EACH_BYTE,
    I64,
    TOP_BITS,
    Text,
    byte_at,
    eight_bytes_at,
    helper,
    kernel,
    lowest_bit_in,
)
from shardmill.tasks.bpe.patterns import character_classes

BREAK = b"\xff"
PADDING = BREAK * 16

BATCH = 16_384  # Pre-tokens per call: few enough that their text is still cached when counted.
_GPT2, _GPT4, _QWEN, _O200K, _CLASSIC = range(5)
_SCANNERS = {"gpt2": _GPT2, "gpt4": _GPT4, "qwen": _QWEN, "o200k": _O200K, "classic": _CLASSIC}

_OTHER, _LETTER, _NUMBER, _SPACE, _END = range(5)
_CLASS, _UPPER, _LOWER = 7, 8, 16  # The bits of an entry in the table of characters.
_BREAK, _BLANK, _QUOTE, _SLASH, _CR, _LF = BREAK + b" '/\r\n"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_LOWER_CASE = 0x20
_EACH_A, _EACH_PAST_Z = np.uint64(ord("a") * EACH_BYTE), np.uint64((ord("z") + 1) * EACH_BYTE)


def _class_table() -> Text:
    table = np.full(0x110000, _OTHER, np.uint8)
    for name, kind in {
        "letter": _LETTER,
        "number": _NUMBER,
        "space": _SPACE,
        "upper": _UPPER,
        "lower": _LOWER,
    }.items():
        for run in character_classes()[name]:
            table[run.start : run.stop] |= kind
    return table


_CLASSES = _class_table()


def spans(text: Text, pretokenizer: str) -> Iterator[tuple[I64, I64]]:
    """The starts and ends of the pre-tokens in a padded text. Each batch overwrites the last."""
    starts, ends = np.empty(BATCH, np.int64), np.empty(BATCH, np.int64)
    at = 0
    while found := _scan(text, at, _SCANNERS[pretokenizer], _CLASSES, starts, ends):
        at = ends[found - 1]
        yield starts[:found], ends[:found]


@helper
def code_point_at(text: Text, at: int) -> tuple[int, int]:
    """The character that starts here, and where the next one does."""
    lead = byte_at(text, at)
    if lead < 0x80:
        return lead, at + 1
    second = byte_at(text, at + 1) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, at + 2
    third = byte_at(text, at + 2) & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, at + 3
    return (lead & 0x07) << 18 | second << 12 | third << 6 | byte_at(text, at + 3) & 0x3F, at + 4


@helper
def _entry_at(text: Text, classes: Text, at: int) -> tuple[int, int]:
    if byte_at(text, at) == _BREAK:
        return _END, at + 1
    code, after = code_point_at(text, at)
    return byte_at(classes, code), after


@helper
def _class_at(text: Text, classes: Text, at: int) -> tuple[int, int]:
    entry, after = _entry_at(text, classes, at)
    return entry & _CLASS, after


@helper
def _run_end(text: Text, classes: Text, at: int, kind: int) -> int:
    while True:
        found, after = _class_at(text, classes, at)
        if found != kind:
            return at
        at = after


@helper
def _letters_end(text: Text, classes: Text, at: int) -> int:
    """`_run_end` for letters, which takes ASCII ones eight at a time.

    Set a byte's top bit and subtract "a": the bit survives only if the byte was "a" or more.
    """
    while True:
        eight = eight_bytes_at(text, at)
        lower = np.uint64(eight | TOP_BITS | _LOWER_CASE * EACH_BYTE)
        from_a, past_z = np.int64(lower - _EACH_A), np.int64(lower - _EACH_PAST_Z)
        letters = lowest_bit_in(~from_a | past_z | eight, TOP_BITS) >> 3
        at += letters
        if letters < 8:
            return at if byte_at(text, at) < 0x80 else _run_end(text, classes, at, _LETTER)


@helper
def _contraction_end(text: Text, at: int, fold: int) -> int:
    """Match 's|'t|'re|'ve|'m|'ll|'d after a quote, or return 0. `fold` makes it ignore case."""
    first, second = byte_at(text, at + 1) | fold, byte_at(text, at + 2) | fold
    if first in (_S, _T, _M, _D):
        return at + 2
    if (first in (_R, _V) and second == _E) or (first == _L and second == _L):
        return at + 3
    if fold and eight_bytes_at(text, at + 1) & 0xFFFF == 0xBFC5:  # ſ is an s, too.
        return at + 3
    return 0


@helper
def _spare_last_space(text: Text, start: int, end: int) -> int:
    r"""Match \s+(?!\S)|\s+ in a run of spaces: the last one is left for the word that follows."""
    if byte_at(text, end) == _BREAK:
        return end
    last = end - 1
    while byte_at(text, last) & 0xC0 == 0x80:
        last -= 1
    return last if last > start else end


@helper
def _gpt2_end(text: Text, classes: Text, at: int) -> int:
    lead = byte_at(text, at)
    if lead == _QUOTE:
        end = _contraction_end(text, at, 0)
        if end:
            return end
    kind, after = _class_at(text, classes, at + (lead == _BLANK))
    if kind == _LETTER:
        return _letters_end(text, classes, after)
    if kind in (_NUMBER, _OTHER):
        return _run_end(text, classes, after, kind)
    return _spare_last_space(text, at, _run_end(text, classes, at, _SPACE))


@helper
def _gpt4_end(text: Text, classes: Text, at: int, digits: int) -> int:
    lead = byte_at(text, at)
    if lead == _QUOTE:
        end = _contraction_end(text, at, _LOWER_CASE)
        if end:
            return end
    kind, after = _class_at(text, classes, at + (lead == _BLANK))
    if kind == _LETTER:
        return _letters_end(text, classes, after)
    if kind != _NUMBER and lead != _BLANK and lead != _CR and lead != _LF:
        second, after_second = _class_at(text, classes, after)
        if second == _LETTER:
            return _letters_end(text, classes, after_second)
    return _no_word_end(text, classes, at, digits, _LF)


@helper
def _no_word_end(text: Text, classes: Text, at: int, digits: int, trailer: int) -> int:
    """Match digits, or signs with the line ends and `trailer` bytes behind them, or spaces."""
    kind, end = _class_at(text, classes, at)
    if kind == _NUMBER:
        for _ in range(digits - 1):
            kind, after = _class_at(text, classes, end)
            if kind != _NUMBER:
                break
            end = after
        return end
    if byte_at(text, at) == _BLANK:
        kind, end = _class_at(text, classes, end)
    if kind == _OTHER:
        end = _run_end(text, classes, end, _OTHER)
        while byte_at(text, end) in (_CR, _LF, trailer):
            end += 1
        return end
    end = _run_end(text, classes, at, _SPACE)
    for line_end in range(end, at, -1):
        if byte_at(text, line_end - 1) in (_CR, _LF):
            return line_end
    return _spare_last_space(text, at, end)


@helper
def _cased_ends(text: Text, classes: Text, at: int) -> tuple[int, int]:
    """Where UPPER*LOWER+ ends, and where UPPER+ does. 0 stands for no match."""
    start, lower_end = at, 0
    entry, after = _entry_at(text, classes, at)
    while entry & _UPPER:
        at, lower_end = after, after if entry & _LOWER else lower_end
        entry, after = _entry_at(text, classes, at)
    upper_end = at if at > start else 0
    while entry & _LOWER:
        lower_end = after
        entry, after = _entry_at(text, classes, after)
    return lower_end, upper_end


@helper
def _o200k_end(text: Text, classes: Text, at: int) -> int:
    entry, after = _entry_at(text, classes, at)
    may_lead = entry & _CLASS in (_OTHER, _SPACE) and byte_at(text, at) not in (_CR, _LF)
    end, upper_end = _cased_ends(text, classes, after if may_lead else at)
    if not end and may_lead and entry & _LOWER:  # A mark, which is also a word by itself.
        end = after
    end = end or upper_end
    if not end:
        return _no_word_end(text, classes, at, 3, _SLASH)
    if byte_at(text, end) == _QUOTE:
        return _contraction_end(text, end, _LOWER_CASE) or end
    return end


@helper
def _classic_end(text: Text, classes: Text, at: int) -> int:
    while True:
        kind, after = _class_at(text, classes, at)
        if kind in (_SPACE, _END):
            return at
        at = after


@kernel
def _scan(text: Text, at: int, scanner: int, classes: Text, starts: I64, ends: I64) -> int:
    found = 0
    while at < len(text) and found < len(starts):
        if scanner == _CLASSIC:
            at = _run_end(text, classes, at, _SPACE)
        if byte_at(text, at) == _BREAK:
            at += 1
            continue
        starts[found] = at
        if scanner == _GPT2:
            at = _gpt2_end(text, classes, at)
        elif scanner in (_GPT4, _QWEN):
            at = _gpt4_end(text, classes, at, 3 if scanner == _GPT4 else 1)
        elif scanner == _O200K:
            at = _o200k_end(text, classes, at)
        else:
            at = _classic_end(text, classes, at)
        ends[found] = at
        found += 1
    return found
