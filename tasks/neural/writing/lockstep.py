"""Writing through transformers' own loop, for the architectures that `continuous` does not know."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from transformers import LogitsProcessorList, StoppingCriteriaList

from shardmill.tasks.neural.batches import in_batches
from shardmill.tasks.neural.model import Model
from shardmill.tasks.neural.reader import Input
from shardmill.tasks.neural.writing.drafts import Draft, Rules
from shardmill.tasks.pulse import pulse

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


def write(model: Model, drafts: Sequence[Draft], rules: Rules) -> None:
    def work(batch: Sequence[Draft]) -> Sequence[Draft]:
        def choose(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            pulse(0)
            rows = [row for row, draft in enumerate(batch) if not draft.end]
            forced = torch.zeros_like(scores)
            if rows:
                forced[rows, rules.advance([batch[row] for row in rows], scores[rows])] = 1
            return forced

        def have_ended(*unused: Any, **also_unused: Any) -> torch.Tensor:
            return model.tensor([draft.end is not None for draft in batch])

        for draft in batch:
            draft.start_over()
        inputs = [Input(draft.prompt) for draft in batch]
        model.network.generate(
            **model.padded(inputs, on_left=not model.config.is_encoder_decoder),
            **_PLAIN,
            max_new_tokens=batch[0].room,
            pad_token_id=model.padding,
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=StoppingCriteriaList([have_ended]),
        )
        return batch

    def cohort(draft: Draft) -> tuple[int, int]:
        """All drafts of a batch go on to its end, and share how their positions are coded."""
        near = model.last_near_position or draft.longest
        return draft.room, 0 if draft.longest <= near else min(len(draft.prompt), near + 1)

    for _, alike in groupby(sorted(drafts, key=cohort), cohort):
        group = list(alike)
        lengths = [draft.longest for draft in group]
        outcomes = in_batches(group, lengths, work, 8 * model.device.batch_tokens)
        for draft, outcome in zip(group, outcomes, strict=True):
            draft.end = outcome if isinstance(outcome, Exception) else draft.end
