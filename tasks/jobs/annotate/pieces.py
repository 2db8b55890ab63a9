"""Cut a long text into pieces that a model can take in bounded memory."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from shardmill.tasks.api import sentence_starts

#: A text up to this many characters is taken whole.
LONGEST_WHOLE = 40_000
#: spaCy's tokenizer takes quadratic time on a run without spaces, above all on one of signs.
LONGEST_WORD, LONGEST_SIGNS = 2_000, 200

_PIECE = 4_000  # A longer text is cut soon after this many: many pieces make a good batch.
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n\s*")
_LINE_END = re.compile(r"\n\s*")
_SPACE = re.compile(r"\s+")
_LEAD = 100  # The characters before a place that may tell whether a sentence ends there.
_OVERLONG = {
    longest: re.compile(f"(?<!{member}){member}{{{longest + 1},}}+")
    for member, longest in [(r"\S", LONGEST_WORD), (r"(?:[^\w\s]|_)", LONGEST_SIGNS)]
}


def pieces_of(text: str) -> Iterator[tuple[int, str]]:
    """Return each piece with its offset. It ends with a paragraph, or else with a sentence."""
    cuts = {0, len(text), *_cuts_in_runs(text)}
    if len(text) > LONGEST_WHOLE:
        at = 0
        while at < len(text) - 2 * _PIECE:
            at = _next_break(text, at + _PIECE, at + 3 * _PIECE)
            cuts.add(at)
    return ((start, text[start:end]) for start, end in pairwise(sorted(cuts)))


def _cuts_in_runs(text: str) -> Iterator[int]:
    for longest, pattern in _OVERLONG.items():
        for run in pattern.finditer(text):
            at = run.start()
            while run.end() - at > longest:
                yield (at := _next_break(text, at + longest // 2, at + longest))


def _next_break(text: str, earliest: int, latest: int) -> int:
    if found := _PARAGRAPH_END.search(text, earliest, latest):
        return found.end()
    offset = max(earliest - _LEAD, 0)
    for start in sentence_starts(text[offset:latest]):
        if offset + start > earliest:
            return offset + start
    for pattern in (_LINE_END, _SPACE):
        if found := pattern.search(text, earliest, latest):
            return found.end()
    places = range(min(latest, len(text) - 1), earliest, -1)
    return next((at for at in places if _starts_a_character(text, at)), earliest)


def _starts_a_character(text: str, at: int) -> bool:
    return unicodedata.category(text[at])[0] != "M" and "\u200d" not in text[at - 1 : at + 1]
