"""Pairs of neighbouring tokens, in an open-addressing hash table.

key      left << 32 | right, so keys sort as ties are broken; 0 in an empty slot
count    how often the pair stands in the corpus
places   in how many cells it stands, among the distinct words
first    where the merge loop keeps the list of those cells
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.bpe.kernels.cells import BLOCK_BITS, GAP, Cells
from shardmill.tasks.bpe.kernels.jit import array_of, helper, kernel, kernel_on_symbols

PAIR = np.dtype([(name, np.int64) for name in ("key", "count", "places", "first")])
Pairs = Annotated[NDArray[np.void], array_of(PAIR)]


def count_pairs(cells: Cells) -> Pairs:
    table, cell = table_of(np.zeros(0, PAIR), room=1 << 12), 0
    while (cell := _count(cells, cell, table, len(table) // 4)) < len(cells.symbols) - 1:
        table = table_of(entries(table), room=len(table) // 2)
    return entries(table)


def sum_pairs(partitions: Sequence[Pairs]) -> Pairs:
    """Add up the partitions' pairs. The result is sorted by key."""
    pairs = np.concatenate(partitions)
    keys, homes = np.unique(pairs["key"], return_inverse=True)
    total = np.zeros(len(keys), PAIR)
    total["key"] = keys
    for field in ("count", "places"):
        np.add.at(total[field], homes, pairs[field])
    return total


def symbols_in(pairs: Pairs) -> list[int]:
    symbols: list[int] = np.union1d(pairs["key"] >> 32, pairs["key"] & 0xFFFFFFFF).tolist()
    return symbols


def table_of(pairs: Pairs, room: int) -> Pairs:
    """A table of these pairs, which `room` more would leave at most half full."""
    table = np.zeros(1 << (2 * (len(pairs) + room) - 1).bit_length(), PAIR)
    _insert(table, pairs)
    return table


def entries(table: Pairs) -> Pairs:
    return table.compress(table["key"] != 0)


@helper
def key_of(left: int, right: int) -> int:
    return int(np.int64(left) << 32 | np.int64(right))


@helper
def home_of(table: Pairs, key: int) -> int:
    return (key ^ key >> 21) * 0x2545F4914F6CDD1D >> 32 & len(table) - 1


@helper
def slot_of(table: Pairs, key: int) -> int:
    """The slot that holds the key, or else the empty one that would."""
    index = home_of(table, key)
    while table[index].key != key and table[index].key != 0:
        index = index + 1 & len(table) - 1
    return index


@kernel
def _insert(table: Pairs, pairs: Pairs) -> None:
    for pair in pairs:
        table[slot_of(table, pair.key)] = pair


@kernel_on_symbols
def _count(cells: Cells, start: int, table: Pairs, room: int) -> int:
    """Count from the cell `start` on, until `room` pairs were new. Return where to go on."""
    symbols, weights = cells
    for cell in range(start, len(symbols) - 1):
        if symbols[cell] != GAP and symbols[cell + 1] != GAP:
            key = key_of(symbols[cell], symbols[cell + 1])
            pair = table[slot_of(table, key)]
            if pair.key == 0:
                if room == 0:
                    return cell
                pair.key, room = key, room - 1
            pair.count += weights[cell >> BLOCK_BITS]
            pair.places += 1
    return len(symbols) - 1
