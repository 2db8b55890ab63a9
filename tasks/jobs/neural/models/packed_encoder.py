"""BERT's layers on a CPU, without padding. The embeddings and the heads stay transformers' own.

A batch's tokens lie in one matrix, so each linear layer is one product. Only attention needs the
texts apart, and takes those of one length together:

    lengths 5 5 5 4 4    ─▶    23 rows, and attention over [3 × 5] and [2 × 4]
"""

from collections.abc import Sequence
from itertools import groupby
from math import log
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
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
_MARGIN = 1e4  # How far a sum of weights must stay from its type's limits. Values are far smaller.

#: A number of texts in a row, and the length that they all have.
Run = tuple[int, int]


class _Layer(nn.Module):
    def __init__(
        self, parts: Sequence[Any], heads: int, precision: str, attention_type: torch.dtype
    ) -> None:
        super().__init__()
        query, key, value, output, self.first_norm, up, down, self.second_norm = parts
        self._heads, self._attention_type = heads, attention_type
        # Scores are divided by √(a head's size). And e ** x is 2 ** (x / ln 2), which is faster.
        for numbers in query.parameters():
            numbers.data = numbers.data / ((query.out_features / heads) ** 0.5 * log(2))
        self.query_key_value = linear_of([query, key, value], precision)
        self.output, self.up, self.down = (
            linear_of([each], precision) for each in (output, up, down)
        )

    def forward(self, rows: Tensor, runs: list[Run], firsts: Tensor | None) -> Tensor:
        """Return the layer's output for all rows, or only for `firsts`."""
        attended = self._attend(rows, runs, only_first=firsts is not None)
        rows = self.first_norm(self.output.plus(attended, rows if firsts is None else rows[firsts]))
        result: Tensor = self.second_norm(self.down.plus(self.up.then_gelu(rows), rows))
        return result

    def _attend(self, rows: Tensor, runs: list[Run], *, only_first: bool) -> Tensor:
        """Return the attention's output for all rows, or only for each text's first."""
        wanted = sum(count for count, _ in runs) if only_first else len(rows)
        attended = rows.new_empty(wanted, rows.shape[1])
        projected = self.query_key_value(rows).split([count * length for count, length in runs])
        done = 0
        for own, (count, length) in zip(projected, runs, strict=True):
            by_head = own.view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            query, key, value = by_head.to(
                self._attention_type, memory_format=torch.contiguous_format, copy=True
            )
            queries = 1 if only_first else length
            target = attended[done : done + count * queries].view(count, queries, self._heads, -1)
            _attention(query[:, :, :queries], key, value, out=target.transpose(1, 2))
            done += count * queries
        return attended


def _attention(query: Tensor, key: Tensor, value: Tensor, *, out: Tensor) -> None:
    """Compute attention to the base 2: in bfloat16, in about a third of torch's own time.

    Most of a softmax's time goes into subtracting each row's maximum, which only guards against
    overflow. So this tries without, and looks at the sums.
    """
    weights = (query @ key.transpose(2, 3)).exp2_()
    sums = weights.sum(-1, keepdim=True)
    (least, most), limits = sums.aminmax(), torch.finfo(sums.dtype)
    if least.item() > limits.tiny * _MARGIN and most.item() < limits.max / _MARGIN:
        torch.div(weights @ value, sums, out=out)
    else:
        out.copy_(functional.scaled_dot_product_attention(query, key, value, scale=log(2)))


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


def pack_encoder(network: Any, precision: str, *, has_bfloat16: bool) -> bool:
    """Give a network the packed encoder, if that computes the same. Return whether it does."""
    config, is_distilled = network.config, network.config.model_type == "distilbert"
    if config.model_type not in BERT_LIKE or getattr(config, "is_decoder", False):
        return False
    if (config.activation if is_distilled else config.hidden_act) != "gelu":
        return False
    name, parts_of = (
        ("transformer", _PARTS_OF_DISTILBERT) if is_distilled else ("encoder", _PARTS_OF_BERT)
    )
    attention_type = torch.bfloat16 if precision == "int8" and has_bfloat16 else network.dtype
    originals, layers = getattr(network.base_model, name).layer, []
    while originals:  # Each one is freed before the next is copied.
        parts = parts_of(originals.pop(0))
        layers.append(_Layer(parts, config.num_attention_heads, precision, attention_type))
    only_first = type(network).__name__.endswith("ForSequenceClassification")
    setattr(network.base_model, name, PackedEncoder(layers, only_first=only_first))
    return True
