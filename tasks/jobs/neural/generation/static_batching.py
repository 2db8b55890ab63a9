"""Generate through transformers' own loop, for architectures that `scheduler` does not know."""

from collections import abc
from itertools import groupby
from typing import Any

import torch
from transformers import LogitsProcessorList, StoppingCriteriaList

from shardmill.tasks.api import checkpoint
from shardmill.tasks.jobs.neural.generation.sampler import Sampler
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.batches import in_batches
from shardmill.tasks.jobs.neural.models.model import Model
from shardmill.tasks.jobs.neural.text.reader import Input

#: What a model's own settings might add to the job's rules.
_PLAIN = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "min_length": 0,
    "min_new_tokens": None,
    # An end that is forced at the limit would pass for the model's own.
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
}


def generate(
    model: Model,
    sequences: list[Sequence],
    sampler: Sampler,
    on_end: abc.Callable[[Sequence], None],
) -> None:

    def work(batch: abc.Sequence[Sequence]) -> abc.Sequence[Sequence]:
        def choose(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            checkpoint(0)
            rows = [row for row, sequence in enumerate(batch) if not sequence.end]
            forced = torch.zeros_like(scores)
            if rows:
                forced[rows, sampler.advance([batch[row] for row in rows], scores[rows])] = 1
            return forced

        def have_ended(*unused: Any, **also_unused: Any) -> torch.Tensor:
            return model.tensor([sequence.end is not None for sequence in batch])

        for sequence in batch:
            sequence.start_over()
        inputs = [Input(sequence.prompt) for sequence in batch]
        model.network.generate(
            **model.padded(inputs, on_left=not model.config.is_encoder_decoder),
            **_PLAIN,
            max_new_tokens=batch[0].max_new_tokens,
            pad_token_id=model.padding,
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=StoppingCriteriaList([have_ended]),
        )
        for sequence in batch:
            on_end(sequence)
        return batch

    def cohort(sequence: Sequence) -> tuple[int, int]:
        """Return a key that is equal for sequences with one limit and one position coding."""
        near = model.last_near_position or sequence.longest
        return sequence.max_new_tokens, 0 if sequence.longest <= near else min(
            len(sequence.prompt), near + 1
        )

    for _, alike in groupby(sorted(sequences, key=cohort), cohort):
        group = list(alike)
        lengths = [sequence.longest for sequence in group]
        outcomes = in_batches(group, lengths, work, 8 * model.device.batch_tokens)
        for sequence, outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, Exception):
                sequence.end = outcome
                on_end(sequence)
