"""Keep a WordPiece tokenizer from losing a whole word to one of its characters.

WordPiece gives a single [UNK] for a word that it cannot spell to the end, and BERT takes a symbol
for part of the word that it touches. So "Paris❤️", "Google™" and "Ｐａｒｉｓ" are each one [UNK].
"""

import re
import unicodedata
from functools import lru_cache

from tokenizers import Regex, Tokenizer
from tokenizers.pre_tokenizers import Sequence, Split

#: Emoji, arrows, ® and the like. Models were trained on "°C" and "€5" as words.
_SYMBOLS = r"[\p{So}\p{Sm}\p{Sk}\p{No}&&[^°²³]]+"
#: A character that the next one turns into an emoji, as the 1 of a keycap.
EMOJI_BASE = re.compile(".(?=[\ufe0f\u20e3])")
_PLACEHOLDER = "\ufffc"  # It is a symbol, so it is parted from the letters around it.
_ZERO_WIDTH_SPACE = "\u200b"  # BERT deletes it, and so joins two words.


def split_words_at_symbols(tokenizer: Tokenizer) -> None:
    """Make the tokenizer end a word at a symbol, and before it is too long to be spelled."""
    longest = tokenizer.model.max_input_chars_per_word
    splits = [Split(Regex(pattern), "isolated") for pattern in (_SYMBOLS, f".{{{longest}}}")]
    own = [tokenizer.pre_tokenizer] if tokenizer.pre_tokenizer else []
    tokenizer.pre_tokenizer = Sequence([*own, *splits])


class Respeller:
    """Replaces each character that would cost its word by one other, so that offsets stay true."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._unknown = tokenizer.token_to_id(tokenizer.model.unk_token)
        self._stand_in = lru_cache(maxsize=1 << 14)(self._find_stand_in)

    def respell(self, text: str) -> str:
        if text.isascii():
            return text
        text = EMOJI_BASE.sub(_PLACEHOLDER, text)
        return text.translate({ord(each): self._stand_in(each) for each in set(text)})

    def _find_stand_in(self, character: str) -> str:
        if character == _ZERO_WIDTH_SPACE:
            return " "
        if not self._costs_its_word(character):
            return character
        if character.isalpha() or character.isdecimal():
            plain = _plain_letter(character)
            if not self._costs_its_word(plain):
                return plain
        return _PLACEHOLDER

    def _costs_its_word(self, character: str) -> bool:
        words = (f"a{character}", f"{character}a")
        encodings = (self._tokenizer.encode(word, add_special_tokens=False) for word in words)
        return any(encoding.ids == [self._unknown] for encoding in encodings)


def _plain_letter(letter: str) -> str:
    """Return the letter without its style or accent: P for 𝐏 and Ｐ, and K for Ǩ and Ƙ."""
    letter = unicodedata.normalize("NFKC", letter)[0]
    try:
        return unicodedata.lookup(unicodedata.name(letter).partition(" WITH ")[0])
    except (KeyError, ValueError):
        return letter
