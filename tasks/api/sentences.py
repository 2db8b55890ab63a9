"""Find the sentences of a text, in any letter case.

sentencex knows each language's abbreviations, so it judges the full stops. It is shown only the
words around each one. Given a whole text it cuts inside URLs, and never between two quotation
marks, even those of `5" wide` and `7" long`. Line ends and the other signs are judged here.
"""

import re
from collections.abc import Iterator

import sentencex

_CANDIDATE = re.compile(
    r"""(?<![.!?…])(?P<stop>[.!?…]++)(?P<closers>["'”’“»«)\]]*+)\s++
    # "It broke.The box was fine", but not "www.Example.com" or "String.Format".
    |(?<=[a-z]{2})(?P<tight_stop>[.!?]++)(?=(?:[A-Z][a-z]*+|[Ii]'[a-z]++|i),?\s)
    |(?P<foreign_stop>[。！？।॥؟۔։።။។]++)[」』”）]*+\s*+
    |\n\s*+""",
    re.VERBOSE,
)
_WORD = re.compile(r"[\w.]*\w\.?")
#: A bullet or a number that opens an item of a list, with the spaces after it.
LIST_ITEM = re.compile(r"(?:[-*•–#]+|\d{1,3}[.)])[ \t]+")
_ITEM_NUMBER = re.compile(r"\d{1,3}")
#: sentencex takes these English words for abbreviations, such as "me." for Maine.
_PLAIN_WORD = re.compile(r"(?<![\w.])(?:me|[Nn]o|[Mm]ay|art|miss|fed|ill|man|mass|wash|[Yy]um)\Z")
#: sentencex lacks these abbreviations.
_ABBREVIATION = re.compile(r"(?<![\w.])(?:[Mm]s|Ft|Sra|Vol|Ph\.D|[Aa]pprox|incl|excl|[Tt]el)\Z")
#: After these, sentencex never cuts: "plan b." and "the u.s.". A word below then tells.
_LETTERS = re.compile(r"(?<![\w.])(?!e\.g|i\.e|v\Z)[a-z](?:\.[a-z])*\Z")
_OPENING_WORD = re.compile(
    r"(?:it|my|we|you|they|he|she|this|there|the|i(?=[ '])"
    r"|please|thanks?|can|could|what|why|how)\b",
    re.IGNORECASE,
)
#: German nouns have capitals, so only the word before tells "der 2. Platz" from a sentence's end.
_GERMAN_ORDINAL = re.compile(
    r"""\b(?:d(?:e[mnrs]|ie|as)|[ai]m|vom|zu[mr]|beim|ins|als|(?:[dkms]?ein|ihr|unser|jed)\w*)
    \s+\d{1,3}\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_CONTEXT = 40  # The characters on either side of a stop that are looked at.
#: Text is wrapped at a width between these. Any other line was ended on purpose.
_NARROWEST, _WIDEST = 50, 120


def sentences_of(text: str, language: str = "en", *, short_lines_end: bool = False) -> list[range]:
    """Return the characters of each sentence, without the spaces around it.

    A sentence ends at a stop, a blank line or a list's next item, and with a short line of names or
    capitals. Another short line may be a heading or a chat message, or have "New" above a line with
    "York". It ends a sentence with `short_lines_end`.
    """
    spans = []
    start = len(text) - len(text.lstrip())
    for end in [*sentence_starts(text, language, short_lines_end=short_lines_end), len(text)]:
        if length := len(text[start:end].rstrip()):
            spans.append(range(start, start + length))
        start = end
    return spans


def sentence_starts(
    text: str, language: str = "en", *, short_lines_end: bool = False
) -> Iterator[int]:
    """Yield the place where each sentence but the first starts."""
    start = len(text) - len(text.lstrip())
    for found in _CANDIDATE.finditer(text, start):
        if found.end() == len(text):
            return
        if found["foreign_stop"] or _starts_a_block(found):
            is_end = True
        elif found["stop"] or found["tight_stop"]:
            is_end = _ends_at_stop(found, start, language)
        else:
            is_end = _ends_at_line_end(found, start, short_lines_end)
        if is_end:
            start = found.end()
            yield start


def _starts_a_block(found: re.Match[str]) -> bool:
    line_ends = found[0].count("\n")
    return line_ends > 1 or (line_ends == 1 and bool(LIST_ITEM.match(found.string, found.end())))


def _ends_at_stop(found: re.Match[str], sentence_start: int, language: str) -> bool:
    before = found.string[max(found.start() - _CONTEXT, sentence_start) : found.start()]
    after = found.string[found.end() : found.end() + _CONTEXT]
    stop = found["stop"] or found["tight_stop"]
    if not before:
        return False
    if found["tight_stop"] and not re.search(r"(?<!\S)[a-z']+\Z", before):
        return False
    if stop != ".":
        # These go on in lower case: `"Why?" she asked`, and `well... maybe`.
        may_go_on = found["closers"] or not stop.strip(".…")
        return not (may_go_on and after[0].islower())
    if _ITEM_NUMBER.fullmatch(before) or _ABBREVIATION.search(before):
        return False
    if language == "de" and _GERMAN_ORDINAL.search(before):
        return False
    if language == "en" and _PLAIN_WORD.search(before) and not after[0].isdigit():
        return True
    if language == "en" and _LETTERS.search(before) and _OPENING_WORD.match(after):
        return True
    if not before[-1].isalnum():
        return True
    return _is_full_stop(_WORD.findall(before)[-3:], _WORD.findall(after), language)


def _is_full_stop(before: list[str], after: list[str], language: str) -> bool:
    """Return whether sentencex ends a sentence at a dot between these words."""
    last = before[-1]
    following = after[0] if after else "The"
    if language != "en":
        if len(last) == 1 and last.isupper():  # An initial, or the French "M. Dupont".
            return False
        if last.isalpha():  # In some languages sentencex never cuts before lower case.
            following = following.capitalize()
    sentences: list[str] = sentencex.segment(language, f"{' '.join(before)}. {following}")
    return len(sentences[-1]) <= len(following)


def _ends_at_line_end(found: re.Match[str], sentence_start: int, short_lines_end: bool) -> bool:
    text = found.string
    line = text[max(found.start() - _WIDEST, 0) : found.start()].rpartition("\n")[2]
    # Lower case shows that a sentence goes on only if its writer starts with a capital.
    if text[found.end()].islower() and not text[sentence_start].islower():
        return False
    if short_lines_end:
        opening = _OPENING_WORD.match(text, found.end())
        starts_anew = bool(opening and opening[0].istitle() and opening[0] != "I")
        return starts_anew or not _NARROWEST <= len(line) < _WIDEST
    return len(line) < _NARROWEST and (line.istitle() or line.isupper())
