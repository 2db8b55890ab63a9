"""The KV cache, and attention over it. Each running sequence has a row of its own.

    row  0  | p p p p p p t t t . . . |     p  prompt     t  written     .  not yet
    row  1  | p p p p t . . . . . . . |
    row  2  | (free)                  |     The rows in use are always the first ones.

Nothing is copied as a sequence grows, and no row waits for another. A prompt's start that any row
holds, in use or not, is copied from there, so that a system prompt is read once.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "shardmill_kv_cache"
_LENGTH_STEP = 16


class KVCache:
    def __init__(self) -> None:
        self.count = self.width = 0
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        #: The prompt tokens whose keys and values each row holds, and then -1.
        self._prompts = np.zeros((0, 0), np.int32)

    def of_layer(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return a layer's keys and values, as [row, head, position, number]."""
        if layer not in self.layers:
            self.layers[layer] = self._zeros(key), self._zeros(value)
        return self.layers[layer]

    def resize(self, count: int, width: int) -> None:
        """Change the size, and keep what still fits. One layer at a time is held twice."""
        rows, places = min(count, self.count), min(width, self.width)
        self.count, self.width, prompts = count, width, self._prompts
        self._prompts = np.full((count, width), -1, np.int32)
        self._prompts[:rows, :places] = prompts[:rows, :places]
        for layer, pair in self.layers.items():
            self.layers[layer] = self._zeros(pair[0]), self._zeros(pair[1])
            for new, old in zip(self.layers[layer], pair, strict=True):
                new[:rows, :, :places] = old[:rows, :, :places]

    def assign(self, row: int, prompt: list[int]) -> tuple[int, int]:
        """Give a row to a prompt. Return the row that holds most of its start, and how much."""
        tokens = np.array(prompt, np.int32)
        shared = (self._prompts[:, : len(tokens)] == tokens).cumprod(1, np.bool_).sum(1)
        source = row if shared[row] == shared.max() else int(shared.argmax())
        self._prompts[row, : len(tokens)], self._prompts[row, len(tokens) :] = tokens, -1
        return source, int(shared[source])

    def wipe(self, row: int) -> None:
        self._prompts[row] = -1
        for pair in self.layers.values():
            for stored in pair:
                stored[row] = 0

    def move(self, sources: list[int], targets: list[int], length: int) -> None:
        self._prompts[targets] = self._prompts[sources]
        if not self.layers:
            return
        device = self.layers[0][0].device
        origins, places = (torch.tensor(rows, device=device) for rows in (sources, targets))
        for pair in self.layers.values():
            for stored in pair:
                stored[places, :, :length] = stored[origins, :, :length]

    def _zeros(self, like: Tensor) -> Tensor:
        """Zeros, since a mask would not hide a stray NaN."""
        return like.new_zeros(self.count, like.shape[1], self.width, like.shape[3])


class _Prompt(NamedTuple):
    row: int
    #: Its first `shared` tokens are copied from the row `source`, and the rest are read.
    source: int
    shared: int
    length: int

    def copy_prefix(self, stored: Tensor) -> None:
        if self.shared and self.source != self.row:
            stored[self.row, :, : self.shared] = stored[self.source, :, : self.shared]


class Prefill:
    """A forward pass that reads prompts. Their new tokens follow each other, without padding."""

    def __init__(self, kv_cache: KVCache) -> None:
        self.ids: list[int] = []
        self.positions: list[int] = []
        self._kv_cache, self._prompts = kv_cache, list[_Prompt]()

    def add(self, row: int, tokens: list[int]) -> None:
        """Add a prompt. It may copy from an earlier one of this pass, since they go in order."""
        source, shared = self._kv_cache.assign(row, tokens)
        self._prompts.append(_Prompt(row, source, shared, len(tokens)))
        self.ids += tokens[shared:]
        self.positions += range(shared, len(tokens))

    def copy_prefixes(self) -> None:
        """Do the pass's work where it has no new token to read."""
        for pair in self._kv_cache.layers.values():
            for stored, prompt in product(pair, self._prompts):
                prompt.copy_prefix(stored)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: Any, reach: Any) -> Tensor:
        pair, found = self._kv_cache.of_layer(layer, k, v), []
        sizes = [prompt.length - prompt.shared for prompt in self._prompts]
        for prompt, query, *new in zip(
            self._prompts, *(torch.split(each, sizes, 2) for each in (q, k, v)), strict=True
        ):
            for stored, own in zip(pair, new, strict=True):
                prompt.copy_prefix(stored)
                stored[prompt.row, :, prompt.shared : prompt.length] = own[0]
            if prompt.length > prompt.shared:
                keys, values = (stored[prompt.row, None, :, : prompt.length] for stored in pair)
                found.append(_causal_attention(query, keys, values, scale, reach))
        return torch.cat(found, 2)


def _causal_attention(q: Tensor, k: Tensor, v: Tensor, scale: Any, reach: Any) -> Tensor:
    """Attend with the queries as the last positions of the keys."""
    new, length, mask = q.shape[2], k.shape[2], None
    if new < length or (reach and reach < length):
        mask = q.new_ones(new, length, dtype=torch.bool).tril_(length - new)
        mask = mask.triu_(length - new + 1 - reach) if reach else mask
    # With `enable_gqa`, CUDA would often fall back to a kernel whose memory is quadratic.
    if q.is_cuda:
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return scaled_dot_product_attention(
        q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=not q.is_cuda
    )


@dataclass
class Decode:
    """A forward pass that takes one token for each row in use."""

    kv_cache: KVCache
    positions: Tensor
    #: More than the largest of the positions.
    length: int
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rows = torch.arange(len(self.positions), device=self.positions.device)
        # In steps, since a CPU's products are compiled anew for each length.
        self.length = min(self.length + -self.length % _LENGTH_STEP, self.kv_cache.width)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: Any, reach: Any) -> Tensor:
        count, heads = k.shape[:2]
        keys, values = self.kv_cache.of_layer(layer, k, v)
        keys[self._rows, :, self.positions] = k[:, :, 0]
        values[self._rows, :, self.positions] = v[:, :, 0]
        # The queries that share a head's keys go in as its positions, so no key is repeated.
        queries, mask = q.reshape(count, heads, -1, q.shape[3]), self._mask(reach, q)
        keys, values = keys[:count, :, : self.length], values[:count, :, : self.length]
        if q.is_cpu:  # There, two plain products take a third less time.
            scores = (keys @ (queries * (scale or q.shape[3] ** -0.5)).mT).mT
            found: Tensor = (scores + mask).softmax(-1) @ values
        else:
            found = scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
        return found.reshape(count, -1, 1, v.shape[3])

    def _mask(self, reach: int | None, like: Tensor) -> Tensor:
        if reach not in self._masks:
            back = self.positions[:, None] - torch.arange(self.length, device=like.device)
            is_hidden = (back < 0) | (back >= (reach or self.length))
            mask = like.new_zeros(is_hidden.shape).masked_fill(is_hidden, -torch.inf)
            self._masks[reach] = mask[:, None, None]
        return self._masks[reach]


def _attention(
    module: Any, *tensors: Tensor, kv_cache: Prefill | Decode, **options: Any
) -> tuple[Tensor, None]:
    """Compute a layer's attention. transformers calls this with the pass's `kv_cache`."""
    query, key, value = tensors[:3]
    scale, reach = options.get("scaling"), options.get("sliding_window")
    found = kv_cache.attend(module.layer_idx, query, key, value, scale, reach)
    return found.transpose(1, 2).contiguous(), None


AttentionInterface.register(ATTENTION, _attention)
