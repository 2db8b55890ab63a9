"""Count the words of many texts, in bounded memory."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardmill.tasks.bpe.alphabets import Bytes
from shardmill.tasks.bpe.kernels.characters import BREAK
from shardmill.tasks.bpe.kernels.scan import PADDING, spans
from shardmill.tasks.bpe.kernels.words import Words, WordTable, words_of
from shardmill.tasks.bpe.splitting import Splitting

_BUFFER_BYTES = 1 << 16
_TABLE_BYTES = 48 << 20


class Counting:
    """Its methods give out a table whenever one is full. With `table`, they sum to the count."""

    def __init__(
        self, splitting: Splitting, table_bytes: int = _TABLE_BYTES, expected_words: int = 0
    ) -> None:
        self._splitting, self._table_bytes = splitting, table_bytes
        self.table = WordTable(expected_words)

    def add_texts(self, texts: Iterable[bytes], weight: int = 1) -> Iterator[WordTable]:
        """The texts are in UTF-8. One may stand for several, with a BREAK between them."""
        splitting = self._splitting
        for whole in _buffers(texts):
            buffer = _without(splitting.special_tokens, whole)
            if splitting.normalizer:
                buffer = BREAK.join(map(self._normalized, buffer.split(BREAK)))
            if splitting.scanner is None:
                yield from self.add_words(self._split_by_engine(buffer), weight)
                continue
            text = np.frombuffer(buffer, np.uint8)
            for starts, ends in spans(text, splitting.scanner):
                self.table.count_spans(text, starts, ends, weight)
                yield from self._if_full()

    def add_words(self, words: Words, weight: int = 1) -> Iterator[WordTable]:
        self.table.add(words._replace(counts=words.counts * weight))
        return self._if_full()

    def _if_full(self) -> Iterator[WordTable]:
        if self.table.size >= self._table_bytes:
            full, self.table = self.table, WordTable()
            yield full

    def _normalized(self, text: bytes) -> bytes:
        assert self._splitting.normalizer
        if not text or (self._splitting.normalizer["type"].startswith("NF") and text.isascii()):
            return text
        return str(self._splitting.engine.normalizer.normalize_str(text.decode())).encode()

    def _split_by_engine(self, buffer: bytes) -> Words:
        split = self._splitting.engine.pre_tokenizer.pre_tokenize_str
        texts = (text.decode() for text in buffer.split(BREAK) if text)
        counts = Counter(word for text in texts for word, _ in split(text))
        return words_of({Bytes.unspell(word): count for word, count in counts.items()})


def _without(special_tokens: Sequence[str], buffer: bytes) -> bytes:
    """Put a break in each special token's place. Of two that start together, the longer wins."""
    longest_first = sorted((token.encode() for token in special_tokens), key=len, reverse=True)
    if not any(token in buffer for token in longest_first):
        return buffer
    return re.sub(b"|".join(map(re.escape, longest_first)), BREAK, buffer)


def _buffers(texts: Iterable[bytes]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    size = 0
    for text in texts:
        pieces.append(text)
        size += len(text) + 16  # An empty text takes memory too.
        if size >= _BUFFER_BYTES:
            yield BREAK.join([*pieces, PADDING])
            pieces, size = [], 0
    yield BREAK.join([*pieces, PADDING])
