"""Restore capitals to a text that was typed without them, or in nothing else.

A SentencePiece vocabulary is a unigram model of the text that its network was trained on. So the
scores of its pieces tell that "Monday" is likelier than "monday", and "order" than "Order".
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

#: Letters that are no part of a contraction's end, such as the t of "don't".
_WORD = re.compile(r"(?<![\w'’])[^\W\d_]++(?!\w|['’]t\b)|(?<=(?<!\w)['’])[^\W\d_]++(?!\w)")
#: In nats. A capital must win by this much, since any word has one at the start of a sentence.
_MARGIN = 0.6
_LONGEST_WORD = 40
_UNKNOWN_SCORE = -30.0


class Truecaser:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._scores = _piece_scores(tokenizer)
        self._usual_form = lru_cache(maxsize=1 << 16)(self._find_usual_form)

    def restore(self, text: str) -> str:
        """Return the text with each word in its usual case."""
        return _WORD.sub(lambda word: self._usual_form(word[0].lower()), text)

    def is_common_word(self, word: str) -> bool:
        """Return whether a word is frequent, and usually in lower case, as a name is not."""
        if not self._scores:
            return word.islower()
        lower = word.lower()
        return f"▁{lower}" in self._scores and self._usual_form(lower) == lower

    def _find_usual_form(self, word: str) -> str:
        if not self._scores or len(word) > _LONGEST_WORD:
            return word
        capitalized = max(word.capitalize(), word.upper(), key=self._score)
        return capitalized if self._score(capitalized) - self._score(word) > _MARGIN else word

    def _score(self, word: str) -> float:
        pieces = self._tokenizer.tokenize(word)
        return sum(self._scores.get(piece, _UNKNOWN_SCORE) for piece in pieces)


def _piece_scores(tokenizer: Any) -> Mapping[str, float]:
    """Return the log probability of each piece of the source's vocabulary, if it is a unigram's."""
    if tokenizer.is_fast:
        model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
        return dict(model["vocab"]) if model["type"] == "Unigram" else {}
    if pieces := getattr(tokenizer, "spm_source", None):  # Marian's
        return {pieces.id_to_piece(n): pieces.get_score(n) for n in range(len(pieces))}
    return {}
