"""Count the words of many texts, in bounded memory."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardmill.broker.specs import TrainBpe
from shardmill.tasks.bpe.kernels.scan import BREAK, PADDING, spans
from shardmill.tasks.bpe.kernels.words import WordTable

_BUFFER_BYTES = 1 << 18
_TABLE_BYTES = 48 << 20


def count_words(
    texts: Iterable[str], spec: TrainBpe, table_bytes: int = _TABLE_BYTES
) -> Iterator[WordTable]:
    """Tables whose sum is the count. Whenever one is full, it is handed out and another begun."""
    table = WordTable()
    for buffer in _buffers(texts):
        text = np.frombuffer(_without(spec.special_tokens, buffer), np.uint8)
        for starts, ends in spans(text, spec.pretokenizer):
            table.add_spans(text, starts, ends, np.ones(len(starts), np.int64))
            if table.size >= table_bytes:
                yield table
                table = WordTable()
    yield table


def _buffers(texts: Iterable[str]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    size = 0
    for text in texts:
        pieces.append(text.encode())
        size += len(pieces[-1]) + 16  # An empty text takes memory too.
        if size >= _BUFFER_BYTES:
            yield BREAK.join([*pieces, PADDING])
            pieces, size = [], 0
    yield BREAK.join([*pieces, PADDING])


def _without(special_tokens: Sequence[str], buffer: bytes) -> bytes:
    """Put a break in each special token's place. Of two that start together, the longer wins."""
    longest_first = sorted((token.encode() for token in special_tokens), key=len, reverse=True)
    if not longest_first:
        return buffer
    return re.sub(b"|".join(map(re.escape, longest_first)), BREAK, buffer)
