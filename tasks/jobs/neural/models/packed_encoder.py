"""BERT's layers on a CPU, without padding. The embeddings and the heads stay transformers' own.

A batch's tokens lie in one matrix, so each linear layer is one product. Only attention needs the
texts apart, and takes those of one length together:

    lengths 5 5 5 4 4    ─▶    23 rows, and attention over [3 × 5] and [2 × 4]
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from shardmill.tasks.jobs.neural.models.architectures import BERT_LIKE
from shardmill.tasks.jobs.neural.models.linear import linear_of

#: A layer's query, key, value, output and norm, and then its two feed-forward layers and norm.
_PARTS_OF_BERT = attrgetter(
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_PARTS_OF_DISTILBERT = attrgetter(
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)


class _Layer(nn.Module):
    def __init__(self, parts: Sequence[Any], heads: int, precision: str) -> None:
        super().__init__()
        query, key, value, output, self.first_norm, up, down, self.second_norm = parts
        self._heads = heads
        self.query_key_value = linear_of([query, key, value], precision)
        self.output, self.up, self.down = (
            linear_of([each], precision) for each in (output, up, down)
        )

    def forward(self, rows: Tensor, runs: list[tuple[int, int]], firsts: Tensor | None) -> Tensor:
        """`runs` are the texts' counts and lengths. With `firsts`, only those rows come out."""
        projected = self.query_key_value(rows).split([count * length for count, length in runs])
        attended = [
            self._attend(own.view(count, length, 3, self._heads, -1), only_first=firsts is not None)
            for own, (count, length) in zip(projected, runs, strict=True)
        ]
        joined = torch.cat(attended) if len(attended) > 1 else attended[0]
        rows = self.first_norm(self.output.plus(joined, rows if firsts is None else rows[firsts]))
        result: Tensor = self.second_norm(self.down.plus(self.up.then_gelu(rows), rows))
        return result

    def _attend(self, projected: Tensor, *, only_first: bool) -> Tensor:
        """Two plain products are a fifth faster here than torch's fused attention."""
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        query = query[:, :, :1] if only_first else query
        weights = (query * query.shape[-1] ** -0.5 @ key.transpose(2, 3)).softmax(-1)
        attended: Tensor = (weights @ value).transpose(1, 2)
        return attended.flatten(2).flatten(0, 1)


class PackedEncoder(nn.Module):
    """Takes the place of a model's layers. The model is called with `lengths`, and no mask."""

    def __init__(self, layers: list[_Layer], *, only_first: bool) -> None:
        """With `only_first`, the head reads only each text's first token, as a classifier does."""
        super().__init__()
        self.layers, self._only_first = nn.ModuleList(layers), only_first

    def forward(self, hidden_states: Tensor, *, lengths: list[int], **unused: Any) -> Any:
        sizes = torch.tensor(lengths)
        is_token = torch.arange(hidden_states.shape[1]) < sizes[:, None]
        runs = [(len(list(alike)), length) for length, alike in groupby(lengths)]
        rows, (*earlier, last) = hidden_states[is_token], self.layers
        for layer in earlier:
            rows = layer(rows, runs, None)
        if self._only_first:
            padded = last(rows, runs, sizes.cumsum(0) - sizes)[:, None]
        else:
            padded = torch.zeros_like(hidden_states).index_put_((is_token,), last(rows, runs, None))
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=padded)


def pack_encoder(network: Any, precision: str) -> bool:
    """Give a network the packed encoder, if that computes the same. Return whether it does."""
    config, is_distilled = network.config, network.config.model_type == "distilbert"
    if config.model_type not in BERT_LIKE or getattr(config, "is_decoder", False):
        return False
    if (config.activation if is_distilled else config.hidden_act) != "gelu":
        return False
    name, parts_of = (
        ("transformer", _PARTS_OF_DISTILBERT) if is_distilled else ("encoder", _PARTS_OF_BERT)
    )
    originals, layers = getattr(network.base_model, name).layer, []
    while originals:  # Each one is freed before the next is copied.
        layers.append(_Layer(parts_of(originals.pop(0)), config.num_attention_heads, precision))
    only_first = type(network).__name__.endswith("ForSequenceClassification")
    setattr(network.base_model, name, PackedEncoder(layers, only_first=only_first))
    return True
