"""The symbols that words are made of before any merge, and how tokens are spelled in files.

A symbol is a positive number, and symbols sort as their ids in the vocabulary do. So the merge
loop can break ties on symbols without knowing the vocabulary.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Protocol

from shardmill.broker.specs import END_OF_WORD, TrainBpe

Token = tuple[int, ...]


class Alphabet(Protocol):
    last_symbol: int
    SYMBOL_OF_BYTE: tuple[int, ...]

    def symbols(self, word: str) -> list[int]: ...

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        """Return the symbols that get an id, in order."""

    def spell(self, token: Token) -> str: ...

    def join(self, left: str, right: str) -> str:
        """Return the spelling of the token that two make."""
        return left + right

    def sizes(self) -> list[int]:
        """Return what each symbol adds to a token's length, from symbol 0 on."""
        return [1] * (self.last_symbol + 1)


def alphabet_for(spec: TrainBpe) -> Alphabet:
    return Characters() if spec.pretokenizer == "classic" else Bytes()


class Bytes(Alphabet):
    """The alphabet of all 256 bytes, in GPT-2's spelling.

    A visible Latin-1 byte stands for itself, and the others take the characters from U+0100 on:
    a space is `Ġ`. Symbols follow the order of those characters.
    """

    _VISIBLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
    _INVISIBLE = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
    _SPELLING = "".join(map(chr, [*_VISIBLE, *range(0x100, 0x100 + len(_INVISIBLE))]))
    SYMBOL_OF_BYTE: tuple[int, ...] = tuple(
        rank + 1 for rank in map((_VISIBLE + _INVISIBLE).index, range(256))
    )

    _AS_LATIN1 = str.maketrans(_SPELLING, bytes(_VISIBLE + _INVISIBLE).decode("latin-1"))

    last_symbol = 256

    @classmethod
    def unspell(cls, token: str) -> bytes:
        """Return the bytes that a token spells.

        Other characters, as in an added token, become "?".
        """
        return token.translate(cls._AS_LATIN1).encode("latin-1", "replace")

    def symbols(self, word: str) -> list[int]:
        return [self.SYMBOL_OF_BYTE[byte] for byte in word.encode()]

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        return list(range(1, self.last_symbol + 1))

    def spell(self, token: Token) -> str:
        return "".join([self._SPELLING[symbol - 1] for symbol in token])


class Characters(Alphabet):
    r"""The classic alphabet: the corpus's characters by code point, then the end-of-word symbol.

    Only that symbol is spelled `</w>`. Where a token holds those four characters as text they get
    a backslash, `<\/w>`, and text that already looks like that gets one more.
    """

    END = 0x110001
    _LOOKS_LIKE_END = re.compile(r"<(?=\\*/w>)")
    _ESCAPED = re.compile(r"<\\(?=\\*/w>)")

    SYMBOL_OF_BYTE: tuple[int, ...] = ()

    last_symbol = END

    def symbols(self, word: str) -> list[int]:
        return [*(ord(character) + 1 for character in word), self.END]

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        return sorted({*symbols_seen, self.END})

    def spell(self, token: Token) -> str:
        text = "".join([chr(symbol - 1) for symbol in token if symbol != self.END])
        return self._LOOKS_LIKE_END.sub(r"<\\", text) + END_OF_WORD * (token[-1] == self.END)

    def join(self, left: str, right: str) -> str:
        body = right.removesuffix(END_OF_WORD)
        text = "".join(self._ESCAPED.sub("<", each) for each in (left, body))
        return self._LOOKS_LIKE_END.sub(r"<\\", text) + right[len(body) :]


class Existing(Alphabet):
    """The tokens of a byte-level tokenizer that is extended. A symbol is one more than an id."""

    def __init__(self, tokenizer: dict[str, Any], config: dict[str, Any] | None = None) -> None:
        self.tokenizer, self.config, model = tokenizer, config or {}, tokenizer["model"]
        added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        self.ids: dict[str, int] = model["vocab"] | added
        self.merges: list[tuple[str, str]] = [(left, right) for left, right in model["merges"]]
        self.takes_known_words_whole = bool(model.get("ignore_merges"))
        self._tokens = {number + 1: token for token, number in self.ids.items()}
        self.last_symbol = max(self._tokens)
        # A byte that it lacks gets 0, which parts a word as a gap does.
        spellings = (Bytes().spell((symbol,)) for symbol in Bytes.SYMBOL_OF_BYTE)
        self.SYMBOL_OF_BYTE = tuple(self.ids.get(each, -1) + 1 for each in spellings)

    @property
    def merges_in_symbols(self) -> list[tuple[int, int, int]]:
        """The tokenizer's merges, each as its left, its right and its new symbol."""
        return [(self.ids[a] + 1, self.ids[b] + 1, self.ids[a + b] + 1) for a, b in self.merges]

    def symbols(self, word: str) -> list[int]:
        """Return a word's symbols after the tokenizer's merges.

        This is the plain twin of `replay`.
        """
        ranks = {(a, b): (rank, new) for rank, (a, b, new) in enumerate(self.merges_in_symbols)}
        symbols = [self.SYMBOL_OF_BYTE[byte] for byte in word.encode()]
        while found := [(*ranks[p], at) for at, p in enumerate(pairwise(symbols)) if p in ranks]:
            _, new, at = min(found)
            symbols[at : at + 2] = [new]
        return symbols

    def members(self, symbols_seen: Iterable[int]) -> list[int]:
        return []

    def spell(self, token: Token) -> str:
        return "".join([self._tokens[symbol] for symbol in token])

    def sizes(self) -> list[int]:
        return [len(self._tokens.get(symbol, "")) for symbol in range(self.last_symbol + 1)]
