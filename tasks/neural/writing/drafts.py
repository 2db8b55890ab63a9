"""A completion while it is written, and the rules that choose its tokens and end it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from shardmill.broker.specs import Generate
from shardmill.tasks.neural.model import overflow
from shardmill.tasks.neural.reader import Reader
from shardmill.tasks.rows.runner import Outcome

_CONTEXT = 4  # Tokens. A token's text may depend on those before it, as for a leading space.


@dataclass(eq=False)
class Draft:
    prompt: list[int]
    #: The most tokens that it may get.
    room: int
    seed: int = 0
    #: It goes on from its prompt's last word, so its text may start with a space.
    continues: bool = False
    tokens: list[int] = field(default_factory=list)
    #: Why it is finished, once it is.
    end: Literal["stop", "length"] | Exception | None = None
    noise: torch.Generator | None = None

    @property
    def longest(self) -> int:
        return len(self.prompt) + self.room

    def start_over(self) -> None:
        self.tokens, self.end, self.noise = [], None, None


class Rules:
    def __init__(self, spec: Generate, ends: Set[int], reader: Reader | None) -> None:
        """Only stop texts and rows need the `reader`."""
        special = reader.special if reader else {}  # Such a token is in no text.
        self._ends = ends | {special[stop] for stop in spec.stop if stop in special}
        self._spec, self._reader = spec, reader
        self._tail = max((len(stop.encode()) for stop in spec.stop), default=0) + _CONTEXT

    def advance(self, drafts: Sequence[Draft], logits: torch.Tensor) -> list[int]:
        """Give each draft its next token, and return those."""
        scores = logits.float()
        if self._spec.repetition_penalty != 1:
            scores = self._penalized(drafts, scores)
        if self._spec.is_sampling:
            scores = self._with_noise(drafts, scores)
        best, chosen = scores.max(1)
        tokens: list[int] = chosen.tolist()
        for draft, token, is_sound in zip(drafts, tokens, best.isfinite().tolist(), strict=True):
            if not is_sound:
                draft.end = overflow()
            elif token in self._ends:
                draft.end = "stop"
            else:
                draft.tokens.append(token)
                is_full = len(draft.tokens) == draft.room
                draft.end = "stop" if self._has_stop(draft) else "length" if is_full else None
        return tokens

    def row(self, draft: Draft) -> Outcome:
        if isinstance(draft.end, Exception):
            return draft.end
        text = self._text_of(draft)
        end = min((text.index(stop) for stop in self._spec.stop if stop in text), default=None)
        return {"completion": text[:end], "finish_reason": draft.end if end is None else "stop"}

    def _text_of(self, draft: Draft) -> str:
        assert self._reader
        context = draft.prompt[-_CONTEXT:] if draft.continues else []
        before, whole = self._reader.text_of(context), self._reader.text_of(context + draft.tokens)
        return (
            whole[len(before) :] if whole.startswith(before) else self._reader.text_of(draft.tokens)
        )

    def _has_stop(self, draft: Draft) -> bool:
        """The last few tokens tell if it may have one. Only then is the whole text read."""
        if not (stops := self._spec.stop):
            return False
        assert self._reader
        if len(draft.tokens) > self._tail:
            tail = self._reader.text_of(draft.tokens[-self._tail :])
            if not any(stop in tail for stop in stops):
                return False
        return any(map(self._text_of(draft).__contains__, stops))

    def _penalized(self, drafts: Sequence[Draft], scores: torch.Tensor) -> torch.Tensor:
        seen = [list({*draft.prompt, *draft.tokens}) for draft in drafts]
        width, penalty = max(map(len, seen)), self._spec.repetition_penalty
        places = torch.tensor(
            [own + own[:1] * (width - len(own)) for own in seen], device=scores.device
        )
        before = scores.gather(1, places)
        return scores.scatter(
            1, places, torch.where(before < 0, before * penalty, before / penalty)
        )

    def _with_noise(self, drafts: Sequence[Draft], scores: torch.Tensor) -> torch.Tensor:
        """The best score under Gumbel noise is a fair draw.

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
        for draft, row in zip(drafts, noise, strict=True):
            draft.noise = draft.noise or torch.Generator(scores.device).manual_seed(draft.seed)
            row.uniform_(generator=draft.noise)
        return scores - noise.clamp_(1e-10, 1 - 1e-7).log_().neg_().log_()
