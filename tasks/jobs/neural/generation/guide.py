"""Hold sequences to a constraint: before each step, rule out the tokens that would break it."""

import math

import numpy as np
import torch
from llguidance import LLMatcher

from shardmill.tasks.api import UsageError, gist_of
from shardmill.tasks.jobs.neural.generation.constraints import Constraint
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.model import Model

_BITS = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)


class Guide:
    def __init__(self, constraint: Constraint, model: Model) -> None:
        self._option = constraint.option
        try:
            vocabulary = model.vocabulary
        except ValueError as error:
            raise UsageError(
                f"{self._option} does not work with the tokenizer of {model.files.name} "
                f"({gist_of(error)}). Choose another model."
            ) from None
        self._start = LLMatcher(vocabulary, constraint.grammar, log_level=0)

    def masked(self, sequences: list[Sequence], scores: torch.Tensor) -> torch.Tensor:
        """Return the scores, with minus infinity for each token that its sequence may not take."""
        masks = bytearray().join(self._matcher_of(each).compute_bitmask() for each in sequences)
        # A mask goes to the device with one bit for each token, and is spread out there.
        packed = torch.from_numpy(np.frombuffer(masks, np.uint8)).to(scores.device)
        forbidden = (packed[:, None] & _BITS.to(scores.device)).logical_not()
        return scores.masked_fill(forbidden.view(len(scores), -1)[:, : scores.shape[1]], -math.inf)

    def advance(self, sequence: Sequence, token: int) -> None:
        """Note a sequence's new token. End it if its output is complete, or cannot be completed."""
        matcher = self._matcher_of(sequence)
        matcher.consume_token(token)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            sequence.end = ValueError(f"Its completion cannot follow {self._option} ({cause}).")
        elif matcher.is_stopped():
            sequence.end = "stop"

    def _matcher_of(self, sequence: Sequence) -> LLMatcher:
        sequence.matcher = sequence.matcher or self._start.deep_copy()
        return sequence.matcher
