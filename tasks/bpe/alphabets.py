"""The symbols that words are made of before any merge, and how tokens are spelled in files.

A symbol is a positive number, and symbols sort as their ids in the vocabulary do. So the merge
loop can break ties on symbols without knowing the vocabulary.
"""

import re
from collections.abc import Iterable
from typing import Protocol

from shardmill.broker.specs import END_OF_WORD, TrainBpe

Token = tuple[int, ...]


class Alphabet(Protocol):
    last_symbol: int

    def symbols(self, word: str) -> list[int]: ...

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        """The symbols that get an id, in order."""

    def spell(self, token: Token) -> str: ...


def alphabet_for(spec: TrainBpe) -> Alphabet:
    return Characters() if spec.pretokenizer == "classic" else Bytes()


class Bytes:
    """All 256 bytes, in GPT-2's spelling.

    A visible Latin-1 byte stands for itself, and the others take the characters from U+0100 on:
    a space is `Ġ`. Symbols follow the order of those characters.
    """

    _VISIBLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
    _INVISIBLE = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
    _SPELLING = "".join(map(chr, [*_VISIBLE, *range(0x100, 0x100 + len(_INVISIBLE))]))
    SYMBOL_OF_BYTE = tuple(rank + 1 for rank in map((_VISIBLE + _INVISIBLE).index, range(256)))

    last_symbol = 256

    def symbols(self, word: str) -> list[int]:
        return [self.SYMBOL_OF_BYTE[byte] for byte in word.encode()]

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        return list(range(1, self.last_symbol + 1))

    def spell(self, token: Token) -> str:
        return "".join([self._SPELLING[symbol - 1] for symbol in token])


class Characters:
    r"""The corpus's characters by code point, and then the symbol that ends every word.

    Only that symbol is spelled `</w>`. Where a token holds those four characters as text they get
    a backslash, `<\/w>`, and text that already looks like that gets one more.
    """

    END = 0x110001
    _LOOKS_LIKE_END = re.compile(r"<(?=\\*/w>)")

    last_symbol = END

    def symbols(self, word: str) -> list[int]:
        return [*(ord(character) + 1 for character in word), self.END]

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        return sorted({*symbols_seen, self.END})

    def spell(self, token: Token) -> str:
        text = "".join([chr(symbol - 1) for symbol in token if symbol != self.END])
        return self._LOOKS_LIKE_END.sub(r"<\\", text) + END_OF_WORD * (token[-1] == self.END)
