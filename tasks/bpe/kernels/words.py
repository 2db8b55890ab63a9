"""Count distinct words in an open-addressing hash table.

A word of up to 15 bytes lies in its slot, so counting it touches one cache line. A longer one lies
in the arena, behind its length:

              head            tail                    count
    short     bytes 0 to 7    bytes 8 to 14, length   n
    long      its hash        ~offset in the arena    n        a negative tail marks it
    empty     0               0                       0
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.tasks.bpe.kernels.jit import (
    I64,
    U8,
    Text,
    array_of,
    eight_bytes_at,
    hash_of,
    helper,
    kernel,
    prefetch,
)

_SLOT = np.dtype([("head", np.int64), ("tail", np.int64), ("count", np.int64)])
Slots = Annotated[NDArray[np.void], array_of(_SLOT)]

_SHORT = 15
_SLACK = 16  # Kernels read this far past a word's start, whatever its length.
_GROUP = 64  # Slots are prefetched for this many words before the first is probed.
_FIRST_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64).view(np.int64)


class Words(NamedTuple):
    """Words back to back in `text`, with their lengths in bytes and their counts."""

    text: U8
    lengths: I64
    counts: I64


def words_of(counts: Mapping[bytes, int]) -> Words:
    text = np.frombuffer(b"".join(counts), np.uint8).copy()
    return Words(
        text, np.fromiter(map(len, counts), np.int64), np.fromiter(counts.values(), np.int64)
    )


class WordTable:
    def __init__(self, expected_words: int = 0) -> None:
        self._slots: Slots = np.zeros(1 << max(expected_words.bit_length(), 12), _SLOT)
        self._arena: U8 = np.empty(1 << 16, np.uint8)
        self._keys: Slots = np.empty(_GROUP, _SLOT)
        self._arena_used = 0
        self._words = 0

    @property
    def size(self) -> int:
        """The bytes that hold words. The table takes up to four times as many."""
        return self._words * _SLOT.itemsize + self._arena_used

    def add_spans(self, text: Text, starts: I64, ends: I64, counts: I64) -> None:
        """Add `counts[i]` to the word `text[starts[i]:ends[i]]`. The text must be padded."""
        self._make_room(len(starts), int(ends[-1] - starts[0]))
        added, self._arena_used = _add(
            self._slots, self._arena, self._arena_used, self._keys, text, starts, ends, counts
        )
        self._words += added

    def add(self, words: Words) -> None:
        if len(words.lengths):
            ends = np.cumsum(words.lengths)
            padded = np.concatenate([words.text, np.zeros(_SLACK, np.uint8)])
            self.add_spans(padded, ends - words.lengths, ends, words.counts)

    def partitions(self, partitions: int) -> list[Words]:
        """The words, divided by hash. A word falls into the same partition in every table."""
        entries = self._entries()
        homes = np.empty(len(entries), np.int64)
        _find_partitions(entries, partitions, homes)
        entries = entries.take(np.argsort(homes.astype(np.uint16), kind="stable"))
        edges = np.cumsum(np.bincount(homes, minlength=partitions))[:-1]
        return [self._spell(partition) for partition in np.split(entries, edges)]

    def by_count(self, least: int | None = None) -> Words:
        entries = self._entries()
        entries = entries if least is None else entries.compress(entries["count"] >= least)
        return self._spell(entries.take(np.argsort(entries["count"], kind="stable")))

    def _entries(self) -> Slots:
        return self._slots.compress(self._slots["tail"] != 0)

    def _spell(self, entries: Slots) -> Words:
        text = np.empty(len(entries) * _SHORT + self._arena_used + _SLACK, np.uint8)
        lengths = np.empty(len(entries), np.int64)
        size = _spell(entries, self._arena, text, lengths)
        return Words(text[:size], lengths, entries["count"].copy())

    def _make_room(self, words: int, text_bytes: int) -> None:
        slots_needed = (self._words + words) * 3 // 2 + 1
        if slots_needed > len(self._slots):
            larger = np.zeros(1 << slots_needed.bit_length(), _SLOT)
            _rehash(self._slots, larger)
            self._slots = larger
        arena_needed = self._arena_used + text_bytes + 8 * words + _SLACK
        if arena_needed > len(self._arena):
            arena = np.empty(2 * arena_needed, np.uint8)
            arena[: self._arena_used] = self._arena[: self._arena_used]
            self._arena = arena


@helper
def _key(text: Text, start: int, length: int) -> tuple[int, int]:
    """A word's head and tail. A long word's tail is -1 until it has a place in the arena."""
    if length <= _SHORT:
        head = eight_bytes_at(text, start) & _FIRST_BYTES[min(length, 8)]
        tail = eight_bytes_at(text, start + 8) & _FIRST_BYTES[max(length - 8, 0)]
        return head, tail | length << 56
    digest = length
    for at in range(start, start + length - 8, 8):
        digest = hash_of(digest, eight_bytes_at(text, at))
    return hash_of(digest, eight_bytes_at(text, start + length - 8)), -1


@helper
def _slot_hash(head: int, tail: int) -> int:
    return hash_of(head, max(tail, -1))


@helper
def _is_stored_at(arena: U8, offset: int, text: Text, start: int, length: int) -> bool:
    if eight_bytes_at(arena, offset) != length:
        return False
    for at in range(0, length - 8, 8):
        if eight_bytes_at(arena, offset + 8 + at) != eight_bytes_at(text, start + at):
            return False
    return eight_bytes_at(arena, offset + length) == eight_bytes_at(text, start + length - 8)


@helper
def put_eight_bytes(target: U8, at: int, value: int) -> None:
    for byte in range(8):
        target[np.uint64(at + byte)] = value >> 8 * byte


@helper
def _copy(source: Text, start: int, length: int, target: U8, at: int) -> None:
    for done in range(0, length, 8):
        put_eight_bytes(target, at + done, eight_bytes_at(source, start + done))


@kernel
def _add(
    slots: Slots, arena: U8, used: int, keys: Slots, text: Text, starts: I64, ends: I64, counts: I64
) -> tuple[int, int]:
    """Return how many words were new, and how much of the arena is now used."""
    mask, added = len(slots) - 1, 0
    for first in range(0, len(starts), _GROUP):
        group = min(_GROUP, len(starts) - first)
        for k in range(group):
            key = keys[k]
            key.head, key.tail = _key(text, starts[first + k], ends[first + k] - starts[first + k])
            key.count = _slot_hash(key.head, key.tail) & mask  # Borrowed, for the first slot.
            prefetch(slots, key.count)
        for k in range(group):
            head, tail, index = keys[k].head, keys[k].tail, keys[k].count
            start, length = starts[first + k], ends[first + k] - starts[first + k]
            while True:
                slot = slots[index & mask]
                if slot.head == head and (
                    slot.tail == tail
                    if tail > 0
                    else slot.tail < 0 and _is_stored_at(arena, ~slot.tail, text, start, length)
                ):
                    break
                if slot.tail == 0:
                    if tail < 0:
                        put_eight_bytes(arena, used, length)
                        _copy(text, start, length, arena, used + 8)
                        tail, used = ~used, used + 8 + length
                    slot.head, slot.tail = head, tail
                    added += 1
                    break
                index += 1
            slot.count += counts[first + k]
    return added, used


@kernel
def _rehash(slots: Slots, larger: Slots) -> None:
    mask = len(larger) - 1
    for slot in slots:
        if slot.tail:
            index = _slot_hash(slot.head, slot.tail)
            while larger[index & mask].tail:
                index += 1
            larger[index & mask] = slot


@kernel
def _find_partitions(entries: Slots, partitions: int, homes: I64) -> None:
    """Use the hash's high bits: the low ones choose slots, and must stay varied in a partition."""
    for index in range(len(entries)):
        high_bits = _slot_hash(entries[index].head, entries[index].tail) >> 40 & 0xFFFFFF
        homes[index] = high_bits * partitions >> 24


@kernel
def _spell(entries: Slots, arena: U8, text: U8, lengths: I64) -> int:
    size = 0
    for index in range(len(entries)):
        entry = entries[index]
        if entry.tail > 0:
            lengths[index] = entry.tail >> 56
            put_eight_bytes(text, size, entry.head)
            put_eight_bytes(text, size + 8, entry.tail)
        else:
            lengths[index] = eight_bytes_at(arena, ~entry.tail)
            _copy(arena, ~entry.tail + 8, lengths[index], text, size)
        size += lengths[index]
    return size
