"""Find the pre-tokens in UTF-8 text: the patterns of `patterns.py`, written out by hand.

Many texts are scanned as one buffer. The byte 0xFF, which UTF-8 never uses, stands between them
and pads the end, so the scanners need no bounds check:

    Hello world ␃ the next text ␃␃␃␃␃␃␃␃␃␃␃␃␃␃␃␃      ␃ is BREAK

These scanners take one pre-token at a time, and run only where `simd_scan` is not sure.
"""

from collections.abc import Iterator

import numpy as np

from shardmill.tasks.jobs.bpe.kernels.characters import (
    BREAK,
    BREAK_BYTE,
    CLASS,
    CLASSES,
    END,
    LETTER,
    LOWER,
    NUMBER,
    OTHER,
    SPACE,
    UPPER,
    class_at,
    entry_at,
)
from shardmill.tasks.jobs.bpe.kernels.jit import (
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
from shardmill.tasks.jobs.bpe.kernels.simd_scan import WIDTH, gpt2_starts, gpt4_starts

PADDING = BREAK * WIDTH

BATCH = 16_384  # Pre-tokens per call: few enough that their text is still cached when counted.
_GPT2, _GPT4, _QWEN, _O200K, _CLASSIC = range(5)
_SCANNERS = {"gpt2": _GPT2, "gpt4": _GPT4, "qwen": _QWEN, "o200k": _O200K, "classic": _CLASSIC}

_BLANK, _QUOTE, _SLASH, _CR, _LF = b" '/\r\n"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_LOWER_CASE = 0x20
_EACH_A, _EACH_PAST_Z = np.uint64(ord("a") * EACH_BYTE), np.uint64((ord("z") + 1) * EACH_BYTE)


def spans(text: Text, pretokenizer: str) -> Iterator[tuple[I64, I64]]:
    """Yield the starts and ends of the pre-tokens in a padded text.

    Each batch overwrites the last.
    """
    starts, ends = np.empty(BATCH, np.int64), np.empty(BATCH, np.int64)
    at = 0
    while found := _scan(text, at, _SCANNERS[pretokenizer], CLASSES, starts, ends):
        at = ends[found - 1]
        yield starts[:found], ends[:found]


@helper
def _run_end(text: Text, classes: Text, at: int, kind: int) -> int:
    while True:
        found, after = class_at(text, classes, at)
        if found != kind:
            return at
        at = after


@helper
def _letters_end(text: Text, classes: Text, at: int) -> int:
    """Return where a run of letters ends.

    ASCII letters are taken eight at a time.

    Set a byte's top bit and subtract "a": the bit survives only if the byte was "a" or more.
    """
    while True:
        eight = eight_bytes_at(text, at)
        lower = np.uint64(eight | TOP_BITS | _LOWER_CASE * EACH_BYTE)
        from_a, past_z = np.int64(lower - _EACH_A), np.int64(lower - _EACH_PAST_Z)
        letters = lowest_bit_in(~from_a | past_z | eight, TOP_BITS) >> 3
        at += letters
        if letters < 8:
            return at if byte_at(text, at) < 0x80 else _run_end(text, classes, at, LETTER)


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
    if byte_at(text, end) == BREAK_BYTE:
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
    kind, after = class_at(text, classes, at + (lead == _BLANK))
    if kind == LETTER:
        return _letters_end(text, classes, after)
    if kind in (NUMBER, OTHER):
        return _run_end(text, classes, after, kind)
    return _spare_last_space(text, at, _run_end(text, classes, at, SPACE))


@helper
def _gpt4_end(text: Text, classes: Text, at: int, digits: int) -> int:
    lead = byte_at(text, at)
    if lead == _QUOTE:
        end = _contraction_end(text, at, _LOWER_CASE)
        if end:
            return end
    kind, after = class_at(text, classes, at + (lead == _BLANK))
    if kind == LETTER:
        return _letters_end(text, classes, after)
    if kind != NUMBER and lead != _BLANK and lead != _CR and lead != _LF:
        second, after_second = class_at(text, classes, after)
        if second == LETTER:
            return _letters_end(text, classes, after_second)
    return _no_word_end(text, classes, at, digits, _LF)


@helper
def _no_word_end(text: Text, classes: Text, at: int, digits: int, trailer: int) -> int:
    """Match digits, or signs with the line ends and `trailer` bytes behind them, or spaces."""
    kind, end = class_at(text, classes, at)
    if kind == NUMBER:
        for _ in range(digits - 1):
            kind, after = class_at(text, classes, end)
            if kind != NUMBER:
                break
            end = after
        return end
    if byte_at(text, at) == _BLANK:
        kind, end = class_at(text, classes, end)
    if kind == OTHER:
        end = _run_end(text, classes, end, OTHER)
        while byte_at(text, end) in (_CR, _LF, trailer):
            end += 1
        return end
    end = _run_end(text, classes, at, SPACE)
    for line_end in range(end, at, -1):
        if byte_at(text, line_end - 1) in (_CR, _LF):
            return line_end
    return _spare_last_space(text, at, end)


@helper
def _cased_ends(text: Text, classes: Text, at: int) -> tuple[int, int]:
    """Return where UPPER*LOWER+ ends, and where UPPER+ does. 0 stands for no match."""
    start, lower_end = at, 0
    entry, after = entry_at(text, classes, at)
    while entry & UPPER:
        at, lower_end = after, after if entry & LOWER else lower_end
        entry, after = entry_at(text, classes, at)
    upper_end = at if at > start else 0
    while entry & LOWER:
        lower_end = after
        entry, after = entry_at(text, classes, after)
    return lower_end, upper_end


@helper
def _o200k_end(text: Text, classes: Text, at: int) -> int:
    entry, after = entry_at(text, classes, at)
    may_lead = entry & CLASS in (OTHER, SPACE) and byte_at(text, at) not in (_CR, _LF)
    end, upper_end = _cased_ends(text, classes, after if may_lead else at)
    if not end and may_lead and entry & LOWER:  # A mark, which is also a word by itself.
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
        kind, after = class_at(text, classes, at)
        if kind in (SPACE, END):
            return at
        at = after


@kernel
def _scan(text: Text, at: int, scanner: int, classes: Text, starts: I64, ends: I64) -> int:
    found = 0
    while at < len(text) and found + WIDTH <= len(starts):
        if scanner == _CLASSIC:
            at = _run_end(text, classes, at, SPACE)
        if byte_at(text, at) == BREAK_BYTE:
            at += 1
            continue
        sure = 0
        if scanner == _GPT2:
            sure = gpt2_starts(text, classes, at)
        elif scanner in (_GPT4, _QWEN):
            sure = gpt4_starts(text, classes, at, scanner == _QWEN)
        if sure:
            first = at
            while sure:
                starts[np.uint64(found)] = at
                ends[np.uint64(found)] = at = first + lowest_bit_in(sure, -1)
                found, sure = found + 1, sure & sure - 1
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
