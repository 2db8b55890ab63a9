"""Find sentences by rule. A cut in the wrong place costs more than a missed one."""

import re
from collections.abc import Iterator
from itertools import pairwise

_CLOSERS = r"""["'”’»«)\]]*+"""
_END = re.compile(
    rf"(?<![.!?…])(?P<stop>[.!?…]++){_CLOSERS}\s++|[。！？।؟]++[」』”）]*+\s*+|\n\s*+"
)
_ABBREVIATION = re.compile(
    r"""(?<![^\s("“])(?:[^\W\d_]|(?:[^\W\d_]\.)+[^\W\d_]|\d{1,2}|Ph\.D
    |Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Gov|Sen|Rep|Rev|Col|Lt|Sgt|Capt|Hon|Pres|Mme|Sra
    |Inc|Co|Corp|Ltd|Bros|Ave|No|Nr|Fig|Vol|vs|ca|cf|al|pp|bzw|vgl
    |Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\Z""",
    re.VERBOSE,
)
_LIST_ITEM = re.compile(r"(?:[-*•–#]+|\d{1,3}[.)])[ \t]")
_WRAPPED_LINE = 50  # A line that is shorter did not end for lack of room.


def sentences_of(text: str, *, short_lines_end: bool = False) -> list[range]:
    """Their characters, without the spaces around them.

    One ends at a full stop, a blank line or a list's next item, and with a short line of names or
    capitals. Other short lines may be headings too, or have "New" above a line with "York".
    """
    spans = []
    for start, end in pairwise([0, *_cuts(text, short_lines_end), len(text)]):
        sentence = text[start:end].lstrip()
        if length := len(sentence.rstrip()):
            spans.append(range(end - len(sentence), end - len(sentence) + length))
    return spans


def _cuts(text: str, short_lines_end: bool) -> Iterator[int]:
    for found in _END.finditer(text):
        start, end = found.span()
        lines, goes_on = found[0].count("\n"), text[end : end + 1].islower()
        if lines > 1 or (lines and _LIST_ITEM.match(text, end)):
            yield end
        elif found["stop"] == "." and _ABBREVIATION.search(text, max(start - 12, 0), start):
            continue
        elif found["stop"] or not found[0].startswith("\n"):
            yield from [] if goes_on else [end]
        elif not goes_on:
            _, is_short, line = text[max(start - _WRAPPED_LINE, 0) : start].rpartition("\n")
            is_ended = short_lines_end or line.istitle() or line.isupper()
            yield from [end] if is_ended and (is_short or start < _WRAPPED_LINE) else []
