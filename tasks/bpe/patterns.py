"""What a pre-token is: the patterns, and the character classes that they are read with."""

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


@cache
def character_classes() -> dict[str, list[range]]:
    """The code points of "letter", "number" and "space", as tokenizers' regex engine has them."""
    classes: dict[str, list[range]] = {}
    table = files("shardmill.tasks.bpe").joinpath("character_classes.txt").read_text("ascii")
    for line in table.splitlines()[1:]:
        name, first, last = line.split()
        classes.setdefault(name, []).append(range(int(first, 16), int(last, 16) + 1))
    return classes
