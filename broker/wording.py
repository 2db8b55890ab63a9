"""Phrases that messages are built from."""

from collections.abc import Sequence

_SHOWN = 5


def some_of(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []
    return printable(separator.join([*items[:_SHOWN], *more]))


def either(names: Sequence[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def printable(text: str) -> str:
    """A file's name need not be Unicode, but a message must be."""
    return text.encode(errors="backslashreplace").decode()
