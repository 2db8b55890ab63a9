"""The merge loop. A merge costs time for each place where its pair stands, and for nothing else.

A token keeps the cells of its symbols, and its id stands in the first and the last of them. So its
neighbours are found in one step, in a word of any length:

    before    · l  o  w  e  s  t ·       after (o, w) -> 300 and (300, e) -> 301
    after     · l 301 ? 301 s  t ·       the ? is never read as a token again

Every pair has a list of the cells where it starts. A list is never updated: an entry that an
earlier merge spoiled is recognised by the ids in its cells, and skipped. The heap is lazy in the
same way: an entry's count is checked when it comes to the top.

Both rest on one fact. All places of a pair arise at once, in the merge that makes the younger of
its tokens, and from then on its count only falls.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.bpe.kernels.cells import BLOCK_BITS, GAP, Cells
from shardmill.tasks.bpe.kernels.heap import Heap, heap_of, pop, push, replace_top
from shardmill.tasks.bpe.kernels.jit import I64, U32, array_of, helper, kernel, prefetch
from shardmill.tasks.bpe.kernels.pairs import Pairs, entries, home_of, key_of, slot_of, table_of

MAX_CELLS = 2**32  # Lists hold cells as 32-bit numbers.

_LEFT, _RIGHT = range(2)
_LOOKAHEAD = 16
_PAUSED, _NEEDS_ROOM, _NO_PAIR_LEFT = range(3)

# What one merge has seen of one neighbour on one side, and where that pair's list is being written.
_TALLY = np.dtype([(name, np.int64) for name in ("count", "places", "cursor")])
_NO_LIST = -1
_SIGHTING = np.dtype([("neighbour", np.uint32), ("cell", np.uint32)])
_COUNTERS = np.dtype([(name, np.int64) for name in ("tokens", "pairs", "heap", "lists")])


class _Loop(NamedTuple):
    cells: Cells
    lists: U32
    pairs: Pairs
    heap: Heap
    lengths: U32  # By token, in cells.
    origins: I64  # By token, the key of the pair that it joins.
    # A neighbour is `2 * token + side`.
    tallies: Annotated[NDArray[np.void], array_of(_TALLY)]
    neighbours: I64
    sightings: Annotated[NDArray[np.void], array_of(_SIGHTING)]
    used: Annotated[NDArray[np.void], array_of(_COUNTERS)]
    min_count: int
    max_length: int


def find_merges(
    cells: Cells,
    pairs: Pairs,
    *,
    first_token: int,
    merges: int,
    min_count: int,
    max_length: int,
    report: Callable[[int], None],
) -> list[tuple[int, int]]:
    """Merge in place, and return the pairs in order. The nth makes the token `first_token + n`."""
    tokens = first_token + merges
    loop = _start(cells, pairs, first_token, tokens, min_count, max_length)
    outcome, made = _PAUSED, 0
    while made < merges and outcome != _NO_PAIR_LEFT:
        # Merges get cheaper as they get rarer, so ever more go between two reports.
        outcome = _merge_until(loop, min(first_token + made + made // 32 + 1, tokens))
        if outcome == _NEEDS_ROOM:
            loop = _with_table(loop, entries(loop.pairs), room=len(loop.pairs) // 2)
        made = int(loop.used["tokens"][0]) - first_token
        report(made)
    return [divmod(key, 1 << 32) for key in loop.origins[first_token:][:made].tolist()]


def _start(
    cells: Cells, pairs: Pairs, first_token: int, tokens: int, min_count: int, max_length: int
) -> _Loop:
    pairs = pairs.compress((pairs["count"] >= min_count) & (max_length >= 2))
    pairs["first"] = np.cumsum(pairs["places"])  # The lists' ends: they are filled backwards.
    places = int(pairs["places"].sum())
    loop = _Loop(
        cells=cells,
        # A merged place adds two entries, and one of them fits into the list that was merged.
        lists=np.empty(places + len(cells.symbols), np.uint32),
        pairs=pairs,
        heap=heap_of(pairs[:0], 0),
        lengths=np.ones(tokens, np.uint32),
        origins=np.zeros(tokens, np.int64),
        tallies=np.zeros(2 * tokens, _TALLY),
        neighbours=np.empty(2 * tokens + 1, np.int64),
        # No later pair has more places than the pair whose merge made it.
        sightings=np.empty(2 * int(pairs["places"].max(initial=0)), _SIGHTING),
        used=np.array([(first_token, 0, 0, places)], _COUNTERS),
        min_count=min_count,
        max_length=max_length,
    )
    loop = _with_table(loop, pairs, room=1)
    _fill_lists(cells.symbols, loop.pairs, loop.lists)
    return loop


def _with_table(loop: _Loop, pairs: Pairs, room: int) -> _Loop:
    """Build the table and the heap anew, without the pairs that can no longer be merged."""
    pairs = pairs.compress(pairs["count"] >= loop.min_count)
    loop.used["pairs"] = loop.used["heap"] = len(pairs)
    table = table_of(pairs, room)
    return loop._replace(pairs=table, heap=heap_of(pairs, len(table) // 2))


@kernel
def _fill_lists(symbols: U32, pairs: Pairs, lists: U32) -> None:
    for cell in range(len(symbols) - 2, -1, -1):
        if symbols[cell] != GAP and symbols[cell + 1] != GAP:
            pair = pairs[slot_of(pairs, key_of(symbols[cell], symbols[cell + 1]))]
            if pair.key:
                pair.first -= 1
                lists[pair.first] = cell


@helper
def _best_slot(loop: _Loop) -> int:
    """Correct the top of the heap until it is true. Return that pair's slot, or -1."""
    heap, used = loop.heap, loop.used[0]
    while used.heap:
        slot = slot_of(loop.pairs, heap[0].key)
        count = loop.pairs[slot].count
        if count == heap[0].count:
            return slot
        if count >= loop.min_count:
            replace_top(heap, used.heap, count, heap[0].key)
        else:
            pop(heap, used.heap)
            used.heap -= 1
    return -1


@helper
def _sight(
    loop: _Loop, neighbour: int, cell: int, weight: int, sightings: int, neighbours: int
) -> tuple[int, int]:
    """Note that the new token and this neighbour form a pair that starts at `cell`."""
    tally = loop.tallies[neighbour]
    loop.neighbours[neighbours] = neighbour
    neighbours += tally.places == 0
    tally.count += weight
    tally.places += 1
    loop.sightings[sightings].neighbour, loop.sightings[sightings].cell = neighbour, cell
    return sightings + 1, neighbours


@helper
def _join(loop: _Loop, places: U32, left: int, right: int, new: int) -> tuple[int, int]:
    """Write the new token into the cells. Return the numbers of sightings and of neighbours."""
    symbols, weights = loop.cells
    left_length, length = loop.lengths[left], loop.lengths[new]
    sightings = neighbours = 0
    for index in range(len(places)):
        ahead = places[min(index + _LOOKAHEAD, len(places) - 1)]
        prefetch(symbols, ahead)
        prefetch(weights, ahead >> BLOCK_BITS)
        start = places[index]
        if symbols[start] != left or symbols[start + left_length] != right:
            continue
        end, weight = start + length, weights[start >> BLOCK_BITS]
        symbols[start] = symbols[start + left_length] = symbols[end - 1] = new
        before, after = symbols[start - 1], symbols[end]
        if before != GAP:
            sightings, neighbours = _sight(
                loop,
                2 * before + _LEFT,
                start - loop.lengths[before],
                weight,
                sightings,
                neighbours,
            )
        # If the same pair follows, it will be joined next, and will see this token on its left.
        if after != GAP and not (after == left and symbols[end + left_length] == right):
            sightings, neighbours = _sight(
                loop, 2 * after + _RIGHT, start, weight, sightings, neighbours
            )
    return sightings, neighbours


@helper
def _pairs_with(neighbour: int, left: int, right: int, new: int) -> tuple[int, int]:
    """The key of the pair that this neighbour was in before the merge, and of the one it is in."""
    token = neighbour >> 1
    if neighbour & 1 == _RIGHT:
        return key_of(right, token), key_of(new, token)
    return key_of(right if token == new else token, left), key_of(token, new)


@helper
def _recount(loop: _Loop, neighbours: I64, merged: int, left: int, right: int, new: int) -> None:
    """Move counts from the old pairs to the new ones, and find room for the new ones' lists."""
    pairs, used = loop.pairs, loop.used[0]
    free = pairs[merged].first
    free_end = free + pairs[merged].places
    for neighbour in neighbours:
        prefetch(pairs, home_of(pairs, _pairs_with(neighbour, left, right, new)[0]))
    for side in (_LEFT, _RIGHT):  # Left first: those lists are sure to fit in the free space.
        for neighbour in neighbours:
            if neighbour & 1 != side:
                continue
            tally = loop.tallies[neighbour]
            old_key, key = _pairs_with(neighbour, left, right, new)
            old = pairs[slot_of(pairs, old_key)]
            if old.key:
                old.count -= tally.count
            length = loop.lengths[neighbour >> 1] + loop.lengths[new]
            if tally.count < loop.min_count or length > loop.max_length:
                tally.cursor = _NO_LIST
                continue
            pair = pairs[slot_of(pairs, key)]
            pair.key, pair.count, pair.places = key, tally.count, tally.places
            if free + pair.places <= free_end:
                pair.first, free = free, free + pair.places
            else:
                pair.first, used.lists = used.lists, used.lists + pair.places
            tally.cursor = pair.first
            push(loop.heap, used.heap, pair.count, key)
            used.heap += 1
            used.pairs += 1
    pairs[merged].count = 0


@kernel
def _merge_until(loop: _Loop, tokens: int) -> int:
    used = loop.used[0]
    while used.tokens < tokens:
        slot = _best_slot(loop)
        if slot < 0:
            return _NO_PAIR_LEFT
        pair, new = loop.pairs[slot], used.tokens
        if used.pairs + 2 * min(pair.places, new + 1) > len(loop.pairs) // 2:
            return _NEEDS_ROOM
        left, right = pair.key >> 32, pair.key & 0xFFFFFFFF
        loop.origins[new], loop.lengths[new] = pair.key, loop.lengths[left] + loop.lengths[right]
        used.tokens += 1

        places = loop.lists[pair.first : pair.first + pair.places]
        sightings, neighbours = _join(loop, places, left, right, new)
        _recount(loop, loop.neighbours[:neighbours], slot, left, right, new)
        for sighting in loop.sightings[:sightings]:
            tally = loop.tallies[sighting.neighbour]
            if tally.cursor != _NO_LIST:
                loop.lists[tally.cursor] = sighting.cell
                tally.cursor += 1
        for neighbour in loop.neighbours[:neighbours]:
            loop.tallies[neighbour].count = loop.tallies[neighbour].places = 0
    return _PAUSED
