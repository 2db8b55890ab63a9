"""One completion while it is generated."""

from dataclasses import dataclass, field
from typing import Literal

import torch

from shardmill.tasks.jobs.neural.generation.guide import Guide
from shardmill.tasks.jobs.neural.llm.requests import Sampling

#: A token with its log probability.
Scored = tuple[int, float]


@dataclass(eq=False)
class Sequence:
    prompt: list[int]
    #: The most tokens that it may get.
    max_new_tokens: int
    seed: int = 0
    sampling: Sampling = field(default_factory=Sampling)
    stop: tuple[str, ...] = ()
    guide: Guide | None = None
    top_logprobs: int | None = None
    #: Whether it continues its prompt's last word, so that its text may start with a space.
    continues: bool = False
    tokens: list[int] = field(default_factory=list)
    #: For each token, itself and then the likeliest at its place.
    logprobs: list[list[Scored]] = field(default_factory=list)
    #: Why it is finished, once it is.
    end: Literal["stop", "length"] | Exception | None = None
    #: Whether the model wrote its end token, which `tokens` leaves out.
    has_end_token: bool = False
    noise: torch.Generator | None = None

    @property
    def longest(self) -> int:
        return len(self.prompt) + self.max_new_tokens

    def start_over(self) -> None:
        self.tokens, self.logprobs, self.end, self.noise = [], [], None, None
        self.has_end_token = False
        if self.guide:
            self.guide.start_over()
