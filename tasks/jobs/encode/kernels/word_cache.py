"""Encode pre-tokens, and remember their ids in bounded memory.

A word has one slot, which its hash chooses, and which it takes from any other word. A frequent word
soon takes it back. A word of up to 15 bytes with up to 3 ids lies in its slot. Any other of up to
256 bytes lies in the arena, and all of those are forgotten when that is full:

    slot     head, tail: its key, as in `word_keys.py`    ids[0] ids[1] ids[2]    count
    arena    length, bytes (only of a long word), ids     ids[0] is the offset
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.jobs.encode.kernels.characters import code_point_at
from shardmill.tasks.jobs.encode.kernels.jit import (
    I64,
    U8,
    U32,
    Text,
    array_of,
    byte_at,
    four_bytes_at,
    helper,
    kernel,
    prefetch,
    put_eight_bytes,
)
from shardmill.tasks.jobs.encode.kernels.merge_table import NO_RANK, MergeTable, rank_of
from shardmill.tasks.jobs.encode.kernels.merges import (
    LANE,
    LANES,
    WINDOW,
    Merger,
    merge_in_windows,
    merge_words,
    merger_of,
)
from shardmill.tasks.jobs.encode.kernels.word_keys import (
    SHORT,
    copy,
    is_stored_at,
    key_of,
    short_key,
    slot_hash,
)

_SLOT = np.dtype([("head", np.int64), ("tail", np.int64), ("ids", np.uint32, 4)])
Slots = Annotated[NDArray[np.void], array_of(_SLOT)]
_COUNTERS = np.dtype([("arena", np.int64), ("misses", np.int64)])
_IN_SLOT = 3  # The ids that fit into a slot.
_COUNT = 3  # Where in `ids` their count stands.
_AHEAD = 32  # A slot is prefetched so many words before it is read.
_WORDS_AT_ONCE = 2048

#: The cache's sizes in slots. New memory is not free, so it takes the next only once it has missed
#: several times for each of its slots.
_SIZES, _MISSES_PER_SLOT = (1 << 14, 1 << 19, 1 << 21), 6
_ARENA_BYTES_PER_SLOT = 16
_LONGEST_KEPT = 256


class Model(NamedTuple):
    """A BPE model, in symbols. 0 stands for none."""

    symbol_of_byte: U32
    #: By code point. It is empty if the model starts from bytes, and else those are its fallback.
    symbol_of_character: U32
    merges: MergeTable
    #: Merges that lead from a word's tokens, and a last 0, to the one token that it is looked up
    #: as.
    whole_words: MergeTable


class _Cache(NamedTuple):
    slots: Slots
    arena: U8
    used: Annotated[NDArray[np.void], array_of(_COUNTERS)]


class _Batch(NamedTuple):
    """Some words on their way. Each step is a tight loop, so that none waits for memory."""

    #: For each word, its key, and its ids as in a slot. Too many for that are in `surplus`, at the
    #: offset `ids[0]`.
    found: Slots
    places: I64
    #: The words that do not lie in their slots.
    rare: I64
    #: The words that are missing twice, and by its slot's low bits the last missing word.
    repeats: I64
    last_missing: I64
    surplus: U32


class WordEncoder:
    def __init__(self, model: Model) -> None:
        self._model, self._merger = model, merger_of(model.merges)
        places, rare, repeats, last = np.zeros((4, _WORDS_AT_ONCE + _AHEAD), np.int64)
        found, surplus = np.empty(_WORDS_AT_ONCE, _SLOT), np.empty(0, np.uint32)
        self._batch = _Batch(found, places, rare, repeats, last, surplus)
        self._cache = _cache_of(_SIZES[0])

    def encode(self, text: Text, starts: I64, ends: I64, ids: U32, count: int) -> I64:
        """Add the ids of the words `text[starts[i]:ends[i]]` behind the first `count` of `ids`.

        Return where each word's ids start, and then where the last one's end.
        """
        slots = len(self._cache.slots)
        if slots < _SIZES[-1] and self._cache.used["misses"][0] > _MISSES_PER_SLOT * slots:
            self._cache = _cache_of(_SIZES[_SIZES.index(slots) + 1])
        if len(self._batch.surplus) < (size := int(ends[-1] - starts[0])) + _IN_SLOT:
            self._batch = self._batch._replace(surplus=np.empty(2 * size + _IN_SLOT, np.uint32))
        state = self._model, self._merger, self._cache, self._batch
        offsets, done = np.empty(len(starts) + 1, np.int64), 0
        huge = np.flatnonzero(ends - starts > WINDOW).tolist() if size > WINDOW else []
        for stop in [*huge, len(starts)]:
            spans = starts[done:stop], ends[done:stop]
            offsets[stop] = count = _encode(*state, text, *spans, ids, count, offsets[done:stop])
            if stop < len(starts):
                count += self._encode_huge(text, starts[stop], ends[stop], ids[count:])
                done = stop + 1
        return offsets

    def _encode_huge(self, text: Text, start: int, end: int, ids: U32) -> int:
        size = _spell(self._model, text, start, end, ids)
        tokens = merge_in_windows(ids[:size], self._model.merges, WINDOW) if size else ids[:0]
        np.subtract(tokens, 1, out=ids[: len(tokens)])
        return len(tokens)


def _cache_of(count: int) -> _Cache:
    memory = np.zeros((count + 1) * _SLOT.itemsize, np.uint8)
    start = -memory.ctypes.data % _SLOT.itemsize  # No slot then lies in two cache lines.
    slots = memory[start : start + count * _SLOT.itemsize].view(_SLOT)
    arena = np.empty(count * _ARENA_BYTES_PER_SLOT, np.uint8)
    return _Cache(slots, arena, np.zeros(1, _COUNTERS))


@kernel
def _spell(model: Model, text: Text, at: int, end: int, symbols: U32) -> int:
    """Write a word's symbols before any merge, and return their count. tokenizers too skips a 0."""
    size = 0
    while at < end:
        after = end
        if len(model.symbol_of_character):
            code, after = code_point_at(text, at)
            if model.symbol_of_character[code]:
                symbols[size] = model.symbol_of_character[code]
                at, size = after, size + 1
        for place in range(at, after):
            symbols[np.uint64(size)] = model.symbol_of_byte[np.uint64(byte_at(text, place))]
            size += symbols[np.uint64(size)] != 0
        at = after
    return size


@helper
def _ids_of(model: Model, tokens: U32, ids: U32) -> int:
    """Write the ids of a word's merged symbols, and return their count."""
    for at in range(len(tokens)):
        ids[at] = tokens[at] - 1
    if len(tokens) < 2 or not len(model.whole_words.made):
        return len(tokens)
    node = tokens[0]
    for at in range(1, len(tokens) + 1):
        rank = rank_of(model.whole_words, node, tokens[at] if at < len(tokens) else 0)
        if rank == NO_RANK:
            return len(tokens)
        node = model.whole_words.made[rank]
    ids[0] = node - 1
    return 1


@helper
def _cache_put(
    cache: _Cache, place: int, key: Any, text: Text, start: int, length: int, ids: U32
) -> None:
    used, slot = cache.used[0], cache.slots[place]
    used.misses += 1
    if length <= SHORT and len(ids) <= _IN_SLOT:
        for at in range(len(ids)):
            slot.ids[at] = ids[at]
    else:
        # At most the word, an id for each byte, its length, and what the last copies overshoot.
        if used.arena + 5 * length + 32 > len(cache.arena):
            used.arena = 0
            for other in cache.slots:
                if other.tail < 0 or other.ids[_COUNT] > _IN_SLOT:
                    other.tail = 0
        slot.ids[0] = used.arena
        if length > SHORT:
            put_eight_bytes(cache.arena, used.arena, length)
            copy(text, start, length, cache.arena, used.arena + 8)
            used.arena += 8 + length
        for number in ids:
            put_eight_bytes(cache.arena, used.arena, int(np.int64(number)))
            used.arena += 4
    slot.head, slot.tail, slot.ids[_COUNT] = key.head, key.tail, len(ids)


@helper
def _cache_get(
    cache: _Cache, place: int, key: Any, text: Text, start: int, length: int, ids: U32
) -> int:
    """Write a word's ids and return their count, or return -1 if it is not remembered."""
    slot = cache.slots[place]
    offset, count = int(np.int64(slot.ids[0])), int(np.int64(slot.ids[_COUNT]))
    if slot.head != key.head or slot.tail != key.tail:
        return -1
    if length > SHORT:
        if not is_stored_at(cache.arena, offset, text, start, length):
            return -1
        offset += 8 + length
    is_in_slot = length <= SHORT and count <= _IN_SLOT
    for at in range(count):
        ids[at] = slot.ids[at] if is_in_slot else four_bytes_at(cache.arena, offset + 4 * at)
    return count


@kernel
def _look_up(slots: Slots, batch: _Batch, text: Text, starts: I64, ends: I64) -> int:
    """Find the words that lie in their slots. List the others, and return how many those are."""
    found, places, rare = batch.found, batch.places, batch.rare
    for k in range(len(starts)):
        head, tail = short_key(text, starts[k], ends[k] - starts[k])
        found[k].head, found[k].tail, places[k] = head, tail, slot_hash(head, tail) & len(slots) - 1
        if k < _AHEAD:
            prefetch(slots, places[k])
    left = 0
    for k in range(len(starts)):
        prefetch(slots, places[np.uint64(k + _AHEAD)])
        slot, word = slots[np.uint64(places[k])], found[k]
        for at in range(4):
            word.ids[at] = slot.ids[at]
        rare[np.uint64(left)] = k
        is_other = (slot.head ^ word.head) | (slot.tail ^ word.tail) != 0
        left += is_other | (slot.ids[_COUNT] > _IN_SLOT)
    return left


@helper
def _set_ids(batch: _Batch, k: int, used: int, count: int) -> int:
    """Give a word the ids that `surplus` has from `used` on. Return how much of that stays used."""
    word, is_surplus = batch.found[k], count > _IN_SLOT
    for at in range(_IN_SLOT):
        word.ids[at] = batch.surplus[np.uint64(used + at)]
    word.ids[0], word.ids[_COUNT] = used if is_surplus else word.ids[0], count
    return used + count * is_surplus


@kernel
def _look_up_rare(
    cache: _Cache, batch: _Batch, rare: I64, used: int, text: Text, starts: I64, ends: I64
) -> tuple[int, int]:
    """Find the words that lie in the arena. Those that are missing move to the front of `rare`.

    Return how many those are, and how much of `surplus` is used.
    """
    found, places, surplus = batch.found, batch.places, batch.surplus
    for k in rare:
        found[k].head, found[k].tail = key_of(text, starts[k], ends[k] - starts[k])
        places[k] = slot_hash(found[k].head, found[k].tail) & len(cache.slots) - 1
        prefetch(cache.slots, places[k])
    for k in rare:
        prefetch(cache.arena, cache.slots[places[k]].ids[0])
    missing = 0
    for k in rare:
        length = ends[k] - starts[k]
        count = _cache_get(cache, places[k], found[k], text, starts[k], length, surplus[used:])
        if count < 0:
            rare[missing], missing = k, missing + 1
        else:
            used = _set_ids(batch, k, used, count)
    return missing, used


@helper
def _set_repeats_aside(batch: _Batch, missing: int) -> int:
    """Move the missing words whose slot an earlier one wants to `repeats`. Return their count.

    A rare word often stands twice in one text, and then need not be merged twice.
    """
    repeats = 0
    for number in range(missing):
        k = batch.rare[number]
        bucket = np.uint64(batch.places[k] & _WORDS_AT_ONCE - 1)
        earlier, batch.last_missing[bucket] = batch.last_missing[bucket], k
        batch.rare[np.uint64(number - repeats)] = batch.repeats[np.uint64(repeats)] = k
        repeats += (earlier < k) & (batch.places[np.uint64(earlier)] == batch.places[k])
    return repeats


@helper
def _fill_lanes(
    model: Model, merger: Merger, words: I64, text: Text, starts: I64, ends: I64
) -> int:
    """Spell the first of these words, as many as are merged at once. Return how many that is."""
    for lane in range(min(len(words), LANES)):
        start, end = starts[words[lane]], ends[words[lane]]
        if lane and end - start > LANE:
            return lane
        merger.sizes[lane] = _spell(model, text, start, end, merger.word[lane * LANE :])
        if end - start > LANE:
            return 1
    return min(len(words), LANES)


@kernel
def _encode_missing(
    model: Model,
    merger: Merger,
    cache: _Cache,
    batch: _Batch,
    missing: I64,
    used: int,
    text: Text,
    starts: I64,
    ends: I64,
) -> int:
    while len(missing):
        lanes = _fill_lanes(model, merger, missing, text, starts, ends)
        merge_words(merger, lanes)
        for lane in range(lanes):
            k, tokens = missing[lane], merger.word[lane * LANE :][: merger.sizes[lane]]
            length, ids = ends[k] - starts[k], batch.surplus[used:]
            count = _ids_of(model, tokens, ids)
            if length <= _LONGEST_KEPT:
                place = batch.places[k]
                _cache_put(cache, place, batch.found[k], text, starts[k], length, ids[:count])
            used = _set_ids(batch, k, used, count)
        missing = missing[lanes:]
    return used


@kernel
def _write(batch: _Batch, offsets: I64, ids: U32, count: int) -> int:
    for k in range(len(offsets)):
        own, offsets[k] = batch.found[k].ids, count
        for at in range(4):  # One move of 16 bytes. The next word overwrites what is too much.
            ids[np.uint64(count + at)] = own[at]
        if own[_COUNT] > _IN_SLOT:
            for at in range(own[_COUNT]):
                ids[np.uint64(count + at)] = batch.surplus[np.uint64(own[0] + at)]
        count += own[_COUNT]
    return count


@kernel
def _encode(
    model: Model,
    merger: Merger,
    cache: _Cache,
    batch: _Batch,
    text: Text,
    starts: I64,
    ends: I64,
    ids: U32,
    count: int,
    offsets: I64,
) -> int:
    for first in range(0, len(starts), _WORDS_AT_ONCE):
        spans = starts[first : first + _WORDS_AT_ONCE], ends[first : first + _WORDS_AT_ONCE]
        rare = batch.rare[: _look_up(cache.slots, batch, text, *spans)]
        missing, used = _look_up_rare(cache, batch, rare, 0, text, *spans)
        repeats = batch.repeats[: _set_repeats_aside(batch, missing)]
        firsts = rare[: missing - len(repeats)]
        used = _encode_missing(model, merger, cache, batch, firsts, used, text, *spans)
        missing, used = _look_up_rare(cache, batch, repeats, used, text, *spans)
        _encode_missing(model, merger, cache, batch, repeats[:missing], used, text, *spans)
        count = _write(batch, offsets[first : first + _WORDS_AT_ONCE], ids, count)
    return count
