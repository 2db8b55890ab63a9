"""What a pre-token is: the patterns, and the character classes that they are read with."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files

PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "gpt4": (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "classic": r"\S+",
}

# Places where a pre-token ends whatever follows. In gpt4, signs take the line ends behind them.
_AFTER_A_WORD = r'(?<=[A-Za-z\u4e00-\u9fa5])(?=[,.;:"，。])'
_SAFE_CUTS = {
    "gpt2": rf"(?<=\S)(?=[ \t\n])|{_AFTER_A_WORD}",
    "gpt4": rf"(?<=\S)(?=[ \t])|(?<=\n)(?=\S)|{_AFTER_A_WORD}",
    "classic": r"(?=[ \t\n])",
}


@cache
def character_classes() -> dict[str, list[range]]:
    """The code points that are a "letter", "number", "space" or "unassigned" to tokenizers."""
    classes: dict[str, list[range]] = {}
    table = files("shardmill.tasks.bpe").joinpath("character_classes.txt").read_text("ascii")
    for line in table.splitlines()[1:]:
        name, first, last = line.split()
        classes.setdefault(name, []).append(range(int(first, 16), int(last, 16) + 1))
    return classes


def cut_finder(pretokenizer: str, special_tokens: Sequence[str]) -> Callable[[str], int | None]:
    """A function that finds a place in an excerpt where a cut changes no pre-token."""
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
