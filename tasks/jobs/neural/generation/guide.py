"""Hold a sequence to a constraint: before each step, rule out the tokens that would break it."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from llguidance import LLMatcher

_BITS = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)


class Thinking(NamedTuple):
    """The tokens around a reasoning model's thoughts, which no constraint covers."""

    start: int
    end: int
    #: Whether the prompt has begun the thoughts. If not, the model may.
    is_open: bool


class Guide:
    def __init__(self, option: str, matcher: LLMatcher, thinking: Thinking | None = None) -> None:
        """`matcher` is at the start of its grammar, and may be shared."""
        self._option, self._start, self._thinking = option, matcher, thinking
        self.start_over()

    def start_over(self) -> None:
        self._matcher = self._start.deep_copy()
        self._may_think = self._thinking is not None and not self._thinking.is_open
        self._is_thinking = self._thinking is not None and self._thinking.is_open

    def mask(self) -> bytes | bytearray | None:
        """Return a bit for each token that may come next, or None if any may."""
        if self._is_thinking:
            return None
        if not (self._may_think and self._thinking):
            return self._matcher.compute_bitmask()
        mask = bytearray(self._matcher.compute_bitmask())
        mask[self._thinking.start // 8] |= 1 << self._thinking.start % 8
        return mask

    def advance(self, token: int) -> Literal["stop"] | ValueError | None:
        """Note a new token. Return the end, if the output is complete or cannot be completed."""
        may_think, self._may_think = self._may_think, False
        if self._thinking and (self._is_thinking or (may_think and token == self._thinking.start)):
            self._is_thinking = token != self._thinking.end
            return None
        self._matcher.consume_token(token)
        if self._matcher.is_error():
            cause = self._matcher.get_error().splitlines()[0]
            return ValueError(f"Its completion cannot follow {self._option} ({cause}).")
        return "stop" if self._matcher.is_stopped() else None


def masked(guides: Sequence[Guide | None], scores: torch.Tensor) -> torch.Tensor:
    """Return the scores, with minus infinity for each token that its row's guide rules out."""
    masks = [guide.mask() if guide else None for guide in guides]
    if not (width := max(len(mask or b"") for mask in masks)):
        return scores
    joined = bytearray().join(mask or b"\xff" * width for mask in masks)
    # A mask goes to the device with one bit for each token, and is spread out there.
    packed = torch.from_numpy(np.frombuffer(joined, np.uint8)).to(scores.device)
    forbidden = (packed[:, None] & _BITS.to(scores.device)).logical_not()
    return scores.masked_fill(forbidden.view(len(scores), -1)[:, : scores.shape[1]], -math.inf)
