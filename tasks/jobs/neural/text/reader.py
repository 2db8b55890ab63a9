"""From a text of any length to a model's tokens, each with its place in the text, and back."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from shardmill.tasks.jobs.neural.text.truecasing import Truecaser
from shardmill.tasks.jobs.neural.text.word_cache import Columns, WordCache
from shardmill.tasks.jobs.neural.text.wordpiece import EMOJI_BASE, Respeller, split_words_at_symbols

#: A tokenizer takes some hundred bytes for a token, so a long text goes through it in pieces.
_PIECE = re.compile(r".{1,50000}(?:\Z|(?<=\S)(?= \S))|.{1,50000}", re.DOTALL)
#: Thai to Myanmar, Khmer, Japanese and Chinese have no spaces, so any token may start a word.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
#: A longer text goes through the tokenizer, which takes less memory.
_LONGEST_CACHED = 4 << 20
#: A word that starts with one of these would turn the space before it into an emoji.
_SPACE_AS_EMOJI = re.compile("[\ufe0f\u20e3](?<![^ ].)")

UNKNOWN = "\ufffd"


class Input(NamedTuple):
    """The token ids, and their types, that a network is given for one text or a pair."""

    ids: list[int]
    #: Which text of a pair each token is from, for a network that takes that.
    types: list[int] = []  # noqa: RUF012
    #: Where the text's own tokens start, or a pair's second text's.
    start: int = 0


@dataclass(slots=True)
class Tokens:
    text: str
    columns: Columns

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    @property
    def ids(self) -> NDArray[np.int32]:
        return self.columns[0, :]

    @property
    def starts(self) -> NDArray[np.int32]:
        return self.columns[1, :]

    @property
    def ends(self) -> NDArray[np.int32]:
        return self.columns[2, :]

    @property
    def word_starts(self) -> NDArray[np.bool_]:
        """For each token, whether it starts a word. One more True stands for the text's end."""
        starts = np.ones(len(self) + 1, np.bool_)
        starts[1:-1] = self.columns[3, 1:]
        return starts

    def within(self, window: range) -> list[int]:
        ids: list[int] = self.columns[0, window.start : window.stop].tolist()
        return ids

    def after(self, count: int) -> "Tokens":
        """Return these tokens without the first `count`."""
        return Tokens(self.text, self.columns[:, count:]) if count else self

    def span(self, first: int, last: int) -> tuple[int, int]:
        """Return where these tokens start and end, with accents and without outer spaces."""
        start, end = int(self.starts[first]), int(self.ends[last])
        while end < len(self.text) and _is_mark(self.text[end]):
            end += 1
        covered = self.text[start:end]
        start += len(covered) - len(covered.lstrip())
        return start, start + len(covered.strip())


class Reader:
    def __init__(self, tokenizer: Any, *, is_plain: bool = False) -> None:
        """Unless it `is_plain`, WordPiece is kept from losing words: see `wordpiece.py`."""
        self.tokenizer, self._is_plain = tokenizer, is_plain

    def check(self) -> None:
        """Refuse the empty tokenizer that transformers makes when its files are missing."""
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids) + 1:
            raise ValueError("its tokenizer's files are missing")

    def tokens(self, text: str) -> Tokens:
        """Tokenize a text. A special token that it spells, such as [SEP], stays text."""
        columns = np.concatenate([np.zeros((4, 0), np.int32), *self._columns(text)], axis=1)
        columns[3] = _word_starts(text, *columns[1:])
        return Tokens(text, columns)

    def tokens_of(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize many texts, each as `tokens` would."""
        if not (texts and self._word_cache):
            return list(map(self.tokens, texts))
        is_usual = [
            len(text) <= _LONGEST_CACHED and not _SPACE_AS_EMOJI.search(text) for text in texts
        ]
        columns, bounds = self._word_cache.columns_of(
            [text if usual else "" for text, usual in zip(texts, is_usual, strict=True)]
        )
        return [
            Tokens(text, columns[:, start:stop]) if usual else self.tokens(text)
            for text, usual, (start, stop) in zip(texts, is_usual, pairwise(bounds), strict=True)
        ]

    def text_of(self, ids: Sequence[int], keeping: Container[int] = ()) -> str:
        """Decode ids without special tokens. What the model cannot spell becomes `UNKNOWN`."""
        kept = [t for t in ids if t not in self._special_ids or t == self.unknown or t in keeping]
        text = str(self.tokenizer.decode(kept, clean_up_tokenization_spaces=False))
        return text.replace(self.tokenizer.unk_token, UNKNOWN) if self.unknown in kept else text

    @cached_property
    def special(self) -> dict[str, int]:
        added = self.tokenizer.added_tokens_decoder
        return {token.content: number for number, token in added.items() if token.special}

    @cached_property
    def unknown(self) -> int | None:
        """The token for what the model cannot spell.

        A byte-level tokenizer has none, whatever it names.
        """
        token: int | None = self.tokenizer.unk_token_id
        others = (
            self.tokenizer.eos_token_id,
            self.tokenizer.bos_token_id,
            self.tokenizer.pad_token_id,
        )
        return None if token in others else token

    @cached_property
    def truecaser(self) -> Truecaser:
        return Truecaser(self.tokenizer)

    def wrap(self, *texts: list[int]) -> Input:
        """Return one text or a pair, with the special tokens that the model expects around them."""
        if len(texts) == 1 and (around := self._around_one):
            return Input(around[0] + texts[0] + around[1], [], len(around[0]))
        ids: list[int] = []
        types: list[int] = []
        remaining, start = iter(texts), 0
        for special, kind in self._pair if len(texts) == 2 else self._single:
            start = len(ids) if special is None else start
            ids += next(remaining) if special is None else [special]
            types += [kind] * (len(ids) - len(types))
        return Input(ids, types if any(types) else [], start)

    def room(self, window: int, *before: list[int]) -> int:
        """Return how many tokens fit into a window, after the first text of a pair if given."""
        return window - len(self.wrap(*before, []).ids)

    @cached_property
    def _special_ids(self) -> set[int]:
        return set(self.special.values())

    @cached_property
    def _single(self) -> list[tuple[int | None, int]]:
        return self._layout("a")

    @cached_property
    def _around_one(self) -> tuple[list[int], list[int]] | None:
        """The special tokens before and after one text, unless they have types."""
        tokens = [token for token, _ in self._single]
        if any(kind for _, kind in self._single) or None not in tokens:
            return None
        special, place = [token for token in tokens if token is not None], tokens.index(None)
        return special[:place], special[place:]

    @cached_property
    def _pair(self) -> list[tuple[int | None, int]]:
        return self._layout("a", "b")

    def _layout(self, *texts: str) -> list[tuple[int | None, int]]:
        """The form of an input: its special tokens, and None for each text, each with its type."""
        sample = self.tokenizer(*texts, return_special_tokens_mask=True)
        types = sample.get("token_type_ids") or [0] * len(sample.input_ids)
        owners = sample.sequence_ids() if self.tokenizer.is_fast else None
        owners = owners or [None if special else 0 for special in sample.special_tokens_mask]
        layout: list[tuple[int | None, int]] = []
        for owner, run in groupby(
            zip(owners, sample.input_ids, types, strict=True), lambda t: t[0]
        ):
            tokens = [(token, kind) for _, token, kind in run]
            layout += tokens if owner is None else [(None, tokens[0][1])]
        return layout

    def _columns(self, text: str) -> Iterator[NDArray[np.int32]]:
        if not self.tokenizer.is_fast:  # It gives no offsets, so a token gets those of its word.
            for word in re.finditer(r"\S+", text):
                ids = self.tokenizer.encode(
                    word[0], add_special_tokens=False, split_special_tokens=True
                )
                places = [[place] * len(ids) for place in (*word.span(), word.start())]
                yield np.array([ids, *places], np.int32)
            return
        for piece in _PIECE.finditer(text):
            spelled = self._respeller.respell(piece[0]) if self._respeller else piece[0]
            if encoding := self._plain.encode(spelled, add_special_tokens=False):
                starts, ends = zip(*encoding.offsets, strict=True)
                columns = np.array([encoding.ids, starts, ends, encoding.word_ids], np.int32)
                columns[1:] += piece.start()
                if self.unknown is not None:  # A Unigram model has the special tokens as pieces.
                    columns[0, np.isin(columns[0], [*self._special_ids])] = self.unknown
                yield columns

    @cached_property
    def _plain(self) -> Tokenizer:
        plain: Tokenizer = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        plain.no_truncation()
        plain.no_padding()
        plain.encode_special_tokens = True
        if isinstance(plain.model, WordPiece) and not self._is_plain:
            split_words_at_symbols(plain)
        return plain

    @cached_property
    def _respeller(self) -> Respeller | None:
        mends = isinstance(self._plain.model, WordPiece) and not self._is_plain
        return Respeller(self._plain) if mends else None

    @cached_property
    def _word_cache(self) -> WordCache | None:
        """BERT's tokenizer splits at spaces first, so it gives a word the same tokens anywhere."""
        backend = self.tokenizer.backend_tokenizer if self.tokenizer.is_fast else None
        is_like_bert = (
            backend
            and isinstance(backend.pre_tokenizer, BertPreTokenizer)
            and isinstance(backend.normalizer, BertNormalizer)
        )
        if not is_like_bert or any(" " in token for token in self.tokenizer.get_added_vocab()):
            return None
        return WordCache(self._tokenize_words)

    def _tokenize_words(self, words: list[str]) -> tuple[Columns, NDArray[np.intp]]:
        columns = self.tokens(" ".join(words)).columns
        sizes = np.array([len(word) + 1 for word in words])
        owners = np.searchsorted(sizes.cumsum(), columns[1], "right")
        columns[1:3] -= (sizes.cumsum() - sizes)[owners]
        return columns, np.bincount(owners, minlength=len(words))


def _word_starts(
    text: str, starts: NDArray[np.int32], ends: NDArray[np.int32], words: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """Tell which tokens start a word. The tokenizer's own `words` may hold the signs after one."""
    is_start = np.ones(len(starts), np.bool_)
    is_apart = starts[1:] >= ends[:-1]  # Several tokens may share a character.
    is_start[1:] = is_apart & (words[1:] != words[:-1])
    touching = np.flatnonzero(is_start[1:] & (starts[1:] == ends[:-1])) + 1
    inside = np.flatnonzero(is_apart & ~is_start[1:]) + 1
    is_start[inside] = [_parts_words(text, at) for at in starts[inside].tolist()]
    # A letter that the tokenizer lacks still belongs to its word.
    is_start[touching] = [
        not _is_between_cased_letters(text, at) for at in starts[touching].tolist()
    ]
    return is_start


def _parts_words(text: str, at: int) -> bool:
    before, after = text[at - 1 : at], text[at : at + 1]
    if not before or not after or before.isspace() or _is_mark(after):
        return False
    is_inside = (before.isalnum() or _is_mark(before)) and after.isalnum()
    return not is_inside or bool(_UNSPACED.match(after))


def _is_between_cased_letters(text: str, at: int) -> bool:
    if EMOJI_BASE.match(text, at):  # The "i" of the information emoji counts as a letter.
        return False
    pair = text[at - 1 : at + 1]
    return len(pair) == 2 and all(unicodedata.category(each) in ("Ll", "Lu") for each in pair)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"
