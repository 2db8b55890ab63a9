"""Pool the vectors of each text's tokens into one, in the modes of sentence-transformers."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pool(states: Tensor, starts: Tensor, ends: Tensor, modes: Sequence[str]) -> Tensor:
    """Return a vector for each row of `states`, from its tokens between `starts` and `ends`."""
    states = states.float()
    positions = torch.arange(states.shape[1], device=states.device)
    is_used = (positions >= starts[:, None]) & (positions < ends[:, None])
    rows = torch.arange(len(states), device=states.device)

    def weighed(weights: Tensor) -> Tensor:
        return (weights[:, None].float() @ states)[:, 0]

    def pooled(mode: str) -> Tensor:
        if mode in ("cls", "lasttoken"):
            return states[rows, starts if mode == "cls" else ends - 1]
        if mode == "max":
            return states.masked_fill(~is_used[..., None], -torch.inf).amax(1)
        weights = is_used * (positions + 1) if mode == "weightedmean" else is_used
        total = weights.sum(1, keepdim=True)
        return weighed(weights) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)

    return torch.cat([pooled(mode) for mode in modes], 1)
