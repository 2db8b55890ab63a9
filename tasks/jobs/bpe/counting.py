"""Count the words of many texts, in bounded memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shardmill.tasks.jobs.bpe.kernels.characters import BREAK
from shardmill.tasks.jobs.bpe.kernels.scan import PADDING, spans
from shardmill.tasks.jobs.bpe.kernels.words import Words, WordTable, words_of
from shardmill.tasks.jobs.bpe.splitting import Splitting

if TYPE_CHECKING:
    from shardmill.tasks.jobs.bpe.engine import Engine

_BUFFER_BYTES, _STRETCH_BYTES = 1 << 16, 1 << 20
_TABLE_BYTES = 48 << 20


class Counting:
    """Counts words in bounded memory.

    Its methods yield each table that fills up. Those and the last `table` sum to the count.
    """

    def __init__(
        self, splitting: Splitting, table_bytes: int = _TABLE_BYTES, expected_words: int = 0
    ) -> None:
        self._splitting, self._table_bytes = splitting, table_bytes
        self.table = WordTable(expected_words)

    def add_texts(self, texts: Iterable[bytes], weight: int = 1) -> Iterator[WordTable]:
        """Count the words of texts in UTF-8.

        One text may hold several, with a BREAK between them.
        """
        splitting = self._splitting
        for buffer in _buffers(texts):
            buffer = _without(splitting.special_tokens, buffer)
            if splitting.normalizer:
                buffer = _converted(buffer, self._engine.normalized)
            if splitting.scanner is None:
                for words in _counted(_converted(buffer, self._engine.words)):
                    yield from self.add_words(words, weight)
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

    @cached_property
    def _engine(self) -> "Engine":
        from shardmill.tasks.jobs.bpe.engine import Engine  # Most jobs never load tokenizers.

        return Engine(self._splitting)


def _converted(buffer: bytes, convert: Callable[[bytes], bytes]) -> bytes:
    return BREAK.join([text and convert(text) for text in buffer.split(BREAK)])


def _counted(buffer: bytes) -> Iterator[Words]:
    """Count the words between a padded buffer's breaks, a stretch at a time."""
    start = 0
    while (end := buffer.find(BREAK, min(start + _STRETCH_BYTES, len(buffer) - 1))) > start:
        counts = Counter(buffer[start:end].split(BREAK))
        del counts[b""]
        yield words_of(counts)
        start = end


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
