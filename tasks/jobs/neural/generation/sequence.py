"""One completion while it is generated."""

from dataclasses import dataclass, field
from typing import Literal

import torch
from llguidance import LLMatcher


@dataclass(eq=False)
class Sequence:
    prompt: list[int]
    #: The most tokens that it may get.
    max_new_tokens: int
    seed: int = 0
    #: Whether it continues its prompt's last word, so that its text may start with a space.
    continues: bool = False
    tokens: list[int] = field(default_factory=list)
    #: Why it is finished, once it is.
    end: Literal["stop", "length"] | Exception | None = None
    noise: torch.Generator | None = None
    #: How far it has come in the job's constraint.
    matcher: LLMatcher | None = None

    @property
    def longest(self) -> int:
        return len(self.prompt) + self.max_new_tokens

    def start_over(self) -> None:
        self.tokens, self.end, self.noise, self.matcher = [], None, None, None
