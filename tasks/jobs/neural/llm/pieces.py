"""Cut a long text for a model whose tokenizer and context are not known.

A piece starts at a size that most models take. One that an engine finds too long is cut again.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from shardmill.tasks.api import sentences_of
from shardmill.tasks.jobs.neural.llm.requests import Choice, Request, Result, TooLong, completed

Value = TypeVar("Value")
Asking = Generator[Sequence[Request], Sequence[Result], Value]

_SHORTEST = 200  # In characters. If this is too long, the rest of the prompt is to blame.


def pieces_of(text: str, most_bytes: int, overlap: float = 0) -> list[range]:
    """Return pieces that cover a text. They end between sentences if they can, or else words.

    `overlap` is the least share of a piece with which the next one starts.
    """
    size = max(most_bytes * len(text) // max(len(text.encode()), 1), 1)
    if len(text) <= size:
        return [range(len(text))]
    sentences = [sentence.start for sentence in sentences_of(text)]
    words = [space.end() for space in re.finditer(r"\s+", text)]
    return list(_cover(len(text), size, int(size * overlap), (sentences, words)))


def ask_of_each(
    text: str, pieces: list[range], request_of: Callable[[str], Request], overlap: float = 0
) -> Asking[list[tuple[range, Choice]]]:
    """Ask about each piece, and about the halves of one that is too long. Return all in order."""
    answered = []
    while pieces:
        requests = [request_of(text[piece.start : piece.stop]) for piece in pieces]
        results, halves = (yield requests), []
        for piece, request, result in zip(pieces, requests, results, strict=True):
            if _lacked_room(request, result) and len(piece) > _SHORTEST:
                own = text[piece.start : piece.stop]
                parts = pieces_of(own, len(own.encode()) * 3 // 5, overlap)
                halves += [range(piece.start + p.start, piece.start + p.stop) for p in parts]
            else:
                answered.append((piece, completed(result).choices[0]))
        pieces = halves
    return sorted(answered, key=lambda pair: pair[0].start)


def _lacked_room(request: Request, result: Result) -> bool:
    if isinstance(result, ValueError):
        return isinstance(result, TooLong)
    written = result.completion_tokens or request.max_new_tokens
    return result.choices[0].finish_reason == "length" and written < request.max_new_tokens


def _cover(length: int, size: int, overlap: int, cuts: Sequence[list[int]]) -> Iterator[range]:
    start = 0
    while length - start > size:
        end = _last_cut(start + size * 2 // 3, start + size, cuts)
        yield range(start, end)
        start = _last_cut(end - overlap * 3 // 2, end - overlap, cuts)
    yield range(start, length)


def _last_cut(earliest: int, latest: int, cuts: Sequence[list[int]]) -> int:
    for places in cuts:
        if (found := bisect_right(places, latest)) and places[found - 1] > earliest:
            return places[found - 1]
    return latest
