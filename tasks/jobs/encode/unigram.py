"""Unigram for words that are too long for tokenizers' memory.

Unigram finds the best path through a whole word, so a change at one end may reach the other, and
windows cannot be joined inside it. This is tokenizers' Viterbi search, with the same order of sums
and ties, but it keeps only the last few scores and two bytes for each character.
"""

import json
import re
from array import array
from contextlib import suppress
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.encode.stitching import NoSeam, Stitcher, Values

_UNKNOWN_PENALTY = 10.0
_PER_CHECKPOINT = 1 << 16
_BREAK = b"\xff"  # UTF-8 never uses this byte.
_WORD = re.compile(b"[^\xff]+")


class UnigramEncoder:
    """Encodes with tokenizers, or with the search below if a word is longer than a window."""

    def __init__(self, between_words: Stitcher) -> None:
        """`between_words` encodes a text whose words are all shorter than its windows."""
        self._between_words, self._tokenizer = between_words, between_words.tokenizer

    def __call__(self, text: str) -> NDArray[np.uint32]:
        with suppress(NoSeam):
            return self._between_words.in_windows(text)
        added = self._tokenizer.get_added_tokens_decoder().values()
        if not all(token.special for token in added):  # Only tokenizers can cut those out.
            return self._between_words(text)
        ids, model = array("I"), self._tokenizer.model
        words = Stitcher(self._words_of, self._tokenizer)(text).data
        for found in _WORD.finditer(words):
            word = str(words[found.start() : found.end()], "utf-8")
            if len(word) > self._between_words.window:
                self._search.add_ids(word, ids)
            else:
                ids.extend([token.id for token in model.tokenize(word)])
            if found.start() // _PER_CHECKPOINT != found.end() // _PER_CHECKPOINT:
                checkpoint(0)
        return np.frombuffer(ids, np.uint32)

    def _words_of(self, text: str) -> Values:
        normalizer, pre_tokenizer = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        words = pre_tokenizer.pre_tokenize_str(text) if pre_tokenizer else [(text, None)]
        return np.frombuffer(_BREAK.join([word.encode() for word, _ in words]), np.uint8)

    @cached_property
    def _search(self) -> "_Viterbi":
        return _Viterbi(self._tokenizer)


class _Viterbi:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # tokenizers may read a score's last bit otherwise than Python, so take them from it.
        model = json.loads(tokenizer.to_str())["model"]
        self._scores = array("d", (score for _, score in model["vocab"]))
        self._ids = {piece: number for number, (piece, _) in enumerate(model["vocab"])}
        self._unknown_id: int | None = model["unk_id"]
        self._has_byte_fallback: bool = model["byte_fallback"]

    def add_ids(self, word: str, ids: "array[int]") -> None:
        lengths = self._best_path(word)
        start = unknown_from = 0
        while start < len(word):
            end = start + lengths[start]
            number = self._ids.get(word[start:end], self._unknown_id)
            if number is not None and number != self._unknown_id:
                if unknown_from < start:
                    self._add_unknown(word[unknown_from:start], ids)
                ids.append(number)
                unknown_from = end
            start = end
        if unknown_from < len(word):
            self._add_unknown(word[unknown_from:], ids)

    def _add_unknown(self, run: str, ids: "array[int]") -> None:
        """Add the ids for unknown characters: one token, or else one for each of their bytes."""
        if self._unknown_id is None:
            raise ValueError(f"The tokenizer has no token for {run[0]!r}.")
        if self._has_byte_fallback and run not in self._ids:
            names = {byte: f"<0x{byte:02X}>" for byte in set(run.encode())}
            if all(name in self._ids for name in names.values()):
                ids.extend(self._ids[names[byte]] for byte in run.encode())
                return
        ids.append(self._unknown_id)

    def _best_path(self, word: str) -> "array[int]":
        """Return, at the start of each piece of the best path, its length."""
        scores = self._scores_by_prefix(set(word))
        longest = max(map(len, scores), default=1)
        unknown = min(self._scores) - _UNKNOWN_PENALTY
        lengths = array("H", [0]) * (len(word) + 1)  # Of the last piece of the best path to here.
        best = [0.0] + [-inf] * longest  # The scores of the best paths to here, and beyond.
        for start in range(len(word)):
            so_far = best.pop(0)
            best.append(-inf)
            for length in range(1, min(longest, len(word) - start) + 1):
                score = scores.get(word[start : start + length])
                if length == 1 and (score is None or score == -inf):
                    score = unknown
                elif score is None:
                    break
                if so_far + score > best[length - 1]:
                    best[length - 1], lengths[start + length] = so_far + score, length
            if start % _PER_CHECKPOINT == 0:
                checkpoint(0)
        # Walk back from the end, and move each length from its piece's end to its start.
        end, length = len(word), lengths[len(word)]
        while end:
            end -= length
            lengths[end], length = length, lengths[end]
        return lengths

    def _scores_by_prefix(self, characters: set[str]) -> dict[str, float]:
        """Return the scores of the pieces of these characters, and -inf for their mere starts."""
        scores: dict[str, float] = {}
        for piece, number in self._ids.items():
            if characters.issuperset(piece):
                for length in range(1, len(piece)):
                    scores.setdefault(piece[:length], -inf)
                scores[piece] = self._scores[number]
        return scores
