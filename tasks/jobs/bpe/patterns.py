"""The patterns that cut a text into pre-tokens."""

import re
from collections.abc import Callable, Sequence

#: What o200k takes for upper and for lower case. Letters without case, and marks, are both.
UPPER, LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"

_CONTRACTION, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_SIGNS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"

PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "gpt4": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}",
    "qwen": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}",
    "o200k": (
        rf"{_LEAD}[{UPPER}]*[{LOWER}]+{_CONTRACTION}?|{_LEAD}[{UPPER}]+[{LOWER}]*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"
    ),
    "classic": r"\S+",
}

# Places where a pre-token ends whatever follows. In gpt4, signs take the line ends behind them.
_AFTER_A_WORD = r'(?<=[A-Za-z\u4e00-\u9fa5])(?=[,.;:"，。])'
_SAFE_CUTS = {
    "gpt2": rf"(?<=\S)(?=[ \t\n])|{_AFTER_A_WORD}",
    **dict.fromkeys(("gpt4", "qwen"), rf"(?<=\S)(?=[ \t])|(?<=\n)(?=\S)|{_AFTER_A_WORD}"),
    "o200k": rf"(?<=\S)(?=[ \t])|(?<=\n)(?=[^\s/])|{_AFTER_A_WORD}",
    "classic": r"(?=[ \t\n])",
}


def cut_finder(pretokenizer: str, special_tokens: Sequence[str]) -> Callable[[str], int | None]:
    """Return a function that finds a place in an excerpt where a cut changes no pre-token."""
    places = re.compile(_SAFE_CUTS[pretokenizer])
    reach = max(map(len, special_tokens), default=0)

    def find_cut(excerpt: str) -> int | None:
        for place in places.finditer(excerpt, reach + 1, len(excerpt) - reach):
            cut = place.start()
            nearby = excerpt[cut - reach + 1 : cut + reach - 1]
            if not any(token in nearby for token in special_tokens):
                return cut
        return None

    return find_cut
