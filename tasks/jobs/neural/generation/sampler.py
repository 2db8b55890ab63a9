"""Choose each sequence's next token, and tell when it has ended."""

from collections.abc import Set
from typing import Any

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from shardmill.broker.specs import Generate
from shardmill.tasks.jobs.neural.generation.guide import Guide
from shardmill.tasks.jobs.neural.generation.sequence import Sequence
from shardmill.tasks.jobs.neural.models.model import overflow
from shardmill.tasks.jobs.neural.text.reader import Reader

_CONTEXT = 4  # Tokens. A token's text may depend on those before it, as for a leading space.


class Sampler:
    def __init__(
        self, spec: Generate, ends: Set[int], reader: Reader | None, guide: Guide | None = None
    ) -> None:
        """`ends` are the model's end tokens. Only stop texts and rows need the `reader`."""
        special = reader.special if reader else {}  # Such a token is in no text.
        self._ends = ends | {special[stop] for stop in spec.stop if stop in special}
        self._spec, self._reader, self._guide = spec, reader, guide
        self._tail = max((len(stop.encode()) for stop in spec.stop), default=0) + _CONTEXT

    def advance(self, sequences: list[Sequence], logits: torch.Tensor) -> list[int]:
        """Give each sequence its next token, and return those."""
        scores = logits.float()
        if self._guide:
            scores = self._guide.masked(sequences, scores)
        if self._spec.repetition_penalty != 1:
            scores = self._penalized(sequences, scores)
        if self._spec.is_sampling:
            scores = self._with_noise(sequences, scores)
        best, chosen = scores.max(1)
        tokens: list[int] = chosen.tolist()
        for sequence, token, is_sound in zip(
            sequences, tokens, best.isfinite().tolist(), strict=True
        ):
            if not is_sound:
                sequence.end = overflow()
            elif token in self._ends:
                sequence.end = "stop"
            else:
                sequence.tokens.append(token)
                is_full = len(sequence.tokens) == sequence.max_new_tokens
                sequence.end = "stop" if self._has_stop(sequence) else "length" if is_full else None
            if self._guide and is_sound:
                self._guide.advance(sequence, token)
        return tokens

    def row(self, sequence: Sequence) -> dict[str, Any] | Exception:
        if isinstance(sequence.end, Exception):
            return sequence.end
        text = self._text_of(sequence)
        end = min((text.index(stop) for stop in self._spec.stop if stop in text), default=None)
        return {"completion": text[:end], "finish_reason": sequence.end if end is None else "stop"}

    def _text_of(self, sequence: Sequence) -> str:
        assert self._reader
        context = sequence.prompt[-_CONTEXT:] if sequence.continues else []
        before, whole = (
            self._reader.text_of(context),
            self._reader.text_of(context + sequence.tokens),
        )
        return (
            whole[len(before) :]
            if whole.startswith(before)
            else self._reader.text_of(sequence.tokens)
        )

    def _has_stop(self, sequence: Sequence) -> bool:
        """Return whether a sequence holds a stop text.

        Its last tokens are checked first, for speed.
        """
        if not (stops := self._spec.stop):
            return False
        assert self._reader
        if len(sequence.tokens) > self._tail:
            tail = self._reader.text_of(sequence.tokens[-self._tail :])
            if not any(stop in tail for stop in stops):
                return False
        return any(map(self._text_of(sequence).__contains__, stops))

    def _penalized(self, sequences: list[Sequence], scores: torch.Tensor) -> torch.Tensor:
        seen = [list({*sequence.prompt, *sequence.tokens}) for sequence in sequences]
        width, penalty = max(map(len, seen)), self._spec.repetition_penalty
        places = torch.tensor(
            [own + own[:1] * (width - len(own)) for own in seen], device=scores.device
        )
        before = scores.gather(1, places)
        return scores.scatter(
            1, places, torch.where(before < 0, before * penalty, before / penalty)
        )

    def _with_noise(self, sequences: list[Sequence], scores: torch.Tensor) -> torch.Tensor:
        """Return the scores with Gumbel noise, under which the best score is a fair draw.

        A draw from summed probabilities would be cheaper. But rounding, which differs from batch to
        batch, shifts all those sums, and would change far more draws.
        """
        spec = self._spec
        scores = (scores - scores.amax(1, keepdim=True)) / max(spec.temperature or 1, 1e-6)
        if spec.top_k:
            scores = TopKLogitsWarper(spec.top_k)(None, scores)
        if spec.top_p and spec.top_p < 1:
            scores = TopPLogitsWarper(spec.top_p)(None, scores)
        noise = torch.empty_like(scores)
        for sequence, row in zip(sequences, noise, strict=True):
            sequence.noise = sequence.noise or torch.Generator(scores.device).manual_seed(
                sequence.seed
            )
            row.uniform_(generator=sequence.noise)
        return scores - noise.clamp_(1e-10, 1 - 1e-7).log_().neg_().log_()
