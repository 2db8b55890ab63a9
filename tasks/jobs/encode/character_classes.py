"""The Unicode character classes of tokenizers' regex engine, which differ from Python's."""

from functools import cache
from importlib.resources import files


@cache
def character_classes() -> dict[str, list[range]]:
    """Return the code points of each class that scripts/character_classes.py has written out."""
    classes: dict[str, list[range]] = {}
    table = files(__package__).joinpath("character_classes.txt").read_text("ascii")
    for line in table.splitlines()[1:]:
        name, first, last = line.split()
        classes.setdefault(name, []).append(range(int(first, 16), int(last, 16) + 1))
    return classes
