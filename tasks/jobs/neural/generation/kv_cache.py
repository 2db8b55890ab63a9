"""The KV cache, and attention over it. Each running sequence has a row of its own.

    row  0  | p p p p p p t t t . . . |     p  prompt     t  written     .  not yet
    row  1  | p p p p t . . . . . . . |
    row  2  | (free)                  |     The rows in use are always the first ones.

Nothing is copied as a sequence grows, and no row waits for another.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "shardmill_kv_cache"


class KVCache:
    def __init__(self, count: int, width: int) -> None:
        self.count, self._width = count, width
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def of_layer(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return a layer's keys and values, as [row, head, position, number]."""
        if layer not in self._layers:  # Zeros, since a mask would not hide a stray NaN.
            keys, values = (
                like.new_zeros(self.count, like.shape[1], self._width, like.shape[3])
                for like in (key, value)
            )
            self._layers[layer] = keys, values
        return self._layers[layer]

    def wipe(self, row: int) -> None:
        for pair in self._layers.values():
            for stored in pair:
                stored[row] = 0

    def move(self, sources: Tensor, targets: Tensor, length: int) -> None:
        for pair in self._layers.values():
            for stored in pair:
                stored[targets, :, :length] = stored[sources, :, :length]


@dataclass
class Prefill:
    """A forward pass that reads prompts, padded on the right, into the rows from `first` on."""

    kv_cache: KVCache
    first: int

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: Any, reach: Any) -> Tensor:
        count, length = len(k), k.shape[2]
        for stored, new in zip(self.kv_cache.of_layer(layer, k, v), (k, v), strict=True):
            stored[self.first : self.first + count, :, :length] = new
        mask = None
        if reach and reach < length:
            mask = q.new_ones(length, length, dtype=torch.bool).tril().triu(1 - reach)
        # With `enable_gqa`, CUDA would often fall back to a kernel whose memory is quadratic.
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        return scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=scale)


@dataclass
class Decode:
    """A forward pass that takes one token for each row in use."""

    kv_cache: KVCache
    positions: Tensor
    #: One more than the largest of the positions.
    length: int
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rows = torch.arange(len(self.positions), device=self.positions.device)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: Any, reach: Any) -> Tensor:
        count, heads = k.shape[:2]
        keys, values = self.kv_cache.of_layer(layer, k, v)
        keys[self._rows, :, self.positions] = k[:, :, 0]
        values[self._rows, :, self.positions] = v[:, :, 0]
        # The queries that share a head's keys go in as its positions, so no key is repeated.
        found = scaled_dot_product_attention(
            q.reshape(count, heads, -1, q.shape[3]),
            keys[:count, :, : self.length],
            values[:count, :, : self.length],
            self._mask(reach, q),
            scale=scale,
        )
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
