"""Apply merges that are known already: a checkpoint's, or those of a tokenizer that is extended.

Each word is encoded as a tokenizer would: always the pair of the lowest rank, and of equals the
leftmost. Its tokens then stand at its start, one a cell, and the merge loop takes them for symbols.
"""

from collections.abc import Sequence

import numpy as np

from shardmill.tasks.bpe.kernels.cells import GAP, Cells
from shardmill.tasks.bpe.kernels.heap import Heap, heap_of, pop, push
from shardmill.tasks.bpe.kernels.jit import U32, Symbols, helper, kernel_on_symbols
from shardmill.tasks.bpe.kernels.pairs import PAIR, Pairs, key_of, slot_of, table_of


def replay(cells: Cells, merges: Sequence[tuple[int, int, int]]) -> None:
    """Each merge is its left, its right and its new token."""
    ranked = {left << 32 | right: (-rank, new) for rank, (left, right, new) in enumerate(merges)}
    pairs = np.array([(key, count, 0, new) for key, (count, new) in ranked.items()], PAIR)
    longest_word = _longest_word(cells.symbols)
    lengths, heap = np.empty(longest_word, np.uint32), heap_of(pairs[:0], 3 * longest_word)
    _replay(cells.symbols, table_of(pairs, room=len(pairs) + 1), lengths, heap)


@kernel_on_symbols
def _longest_word(symbols: Symbols) -> int:
    longest = length = 0
    for symbol in symbols:
        length = (length + 1) * (symbol != GAP)
        longest = max(longest, length)
    return longest


@helper
def _offer(word: Symbols, at: int, after: int, ranks: Pairs, heap: Heap, size: int) -> int:
    """If the tokens at these places have a merge, put it on the heap. Return the heap's size."""
    pair = ranks[slot_of(ranks, key_of(word[at], word[after]))]
    if pair.key == 0:
        return size
    push(heap, size, pair.count, at)
    return size + 1


@helper
def _encode(word: Symbols, ranks: Pairs, lengths: U32, heap: Heap) -> None:
    """A token stands in its first cell, with GAP in the others. Its length is at both ends."""
    size = 0
    for at in range(len(word)):
        lengths[at] = 1
        if at:
            size = _offer(word, at - 1, at, ranks, heap, size)
    while size:
        count, at = heap[0].count, heap[0].key
        pop(heap, size)
        size -= 1
        after = at + lengths[at]
        if word[at] == GAP or after == len(word):
            continue
        pair = ranks[slot_of(ranks, key_of(word[at], word[after]))]
        if pair.key == 0 or pair.count != count:  # Another merge came first.
            continue
        end = after + lengths[after]
        word[at], word[after] = pair.first, GAP
        lengths[at] = lengths[end - 1] = end - at
        if at:
            size = _offer(word, at - lengths[at - 1], at, ranks, heap, size)
        if end < len(word):
            size = _offer(word, at, end, ranks, heap, size)
    tokens = 0
    for at in range(len(word)):
        token, word[at] = word[at], GAP
        if token != GAP:
            word[tokens] = token
            tokens += 1


@kernel_on_symbols
def _replay(symbols: Symbols, ranks: Pairs, lengths: U32, heap: Heap) -> None:
    start = 0
    for cell in range(len(symbols)):
        if symbols[cell] == GAP:
            if cell - start > 1:
                _encode(symbols[start:cell], ranks, lengths, heap)
            start = cell + 1
