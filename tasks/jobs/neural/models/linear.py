"""Linear layers for a CPU.

torch's own lays its weights out anew in each call, and on AMD processors its float32 product runs
at half their speed. oneDNN, which torch holds, can keep the weights in its own order.
"""

from functools import cache
from math import gcd

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from shardmill.tasks.jobs.neural.models import internals

_FEWEST_OUTPUTS = 32  # A smaller layer is a head: it takes no time, and decides the result.
_ROTATED_TOGETHER = 32  # More take longer, and even 256 lose only up to a sixth less.


class Linear(nn.Module):
    """A linear layer, and the two steps that may be fused with it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._weight, self._bias = weight, bias

    def forward(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self._weight, self._bias)

    def then_gelu(self, rows: Tensor) -> Tensor:
        return functional.gelu(self.forward(rows))

    def plus(self, rows: Tensor, other: Tensor) -> Tensor:
        return self.forward(rows).add_(other)


class _OneDnnLinear(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(internals.onednn_weight(weight), bias)

    def forward(self, rows: Tensor) -> Tensor:
        return internals.onednn_linear(rows, self._weight, self._bias)

    def then_gelu(self, rows: Tensor) -> Tensor:
        return internals.onednn_linear(rows, self._weight, self._bias, gelu=True)

    def plus(self, rows: Tensor, other: Tensor) -> Tensor:
        return internals.onednn_linear_plus(rows, self._weight, self._bias, other)


class _Int8Linear(Linear):
    """Each output and each token has its own scale, so no token's rounding depends on another."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        rounded, scales = _in_8_bits(weight)
        super().__init__(rounded.T, bias)
        self._scales = scales.T

    def forward(self, rows: Tensor) -> Tensor:
        rounded, scales = _in_8_bits(rows.reshape(-1, rows.shape[-1]))
        product = internals.int8_product(rounded, self._weight).mul_(self._scales).mul_(scales)
        if self._bias is not None:
            product += self._bias
        return product.view(*rows.shape[:-1], -1)

    def then_gelu(self, rows: Tensor) -> Tensor:
        result: Tensor = torch.ops.aten.gelu_(self.forward(rows))
        return result


def linear_of(layers: list[nn.Linear | Conv1D], precision: str) -> Linear:
    """Return one layer that gives the outputs of these, side by side."""
    weights = [each.weight.T if isinstance(each, Conv1D) else each.weight for each in layers]
    weight = torch.cat(weights).detach()
    bias = None if layers[0].bias is None else torch.cat([each.bias for each in layers]).detach()
    return _Int8Linear(weight, bias) if precision == "int8" else _float_linear(weight, bias)


def _float_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    return (_OneDnnLinear if internals.onednn_takes(weight.dtype) else Linear)(weight, bias)


def replace_linears(network: nn.Module, precision: str) -> None:
    for name, layer in network.named_children():
        if (
            type(layer) in (nn.Linear, Conv1D)
            and min(layer.get_parameter("weight").shape) >= _FEWEST_OUTPUTS
        ):
            setattr(network, name, linear_of([layer], precision))
        else:
            replace_linears(layer, precision)


def _in_8_bits(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate rows, and round them. Return the rounded rows, and the scale of each.

    A transformer's rows have a few huge numbers, which would leave the others almost no bits. A
    Hadamard rotation spreads those: (60, 1, 0, -1) becomes (30, 30, 31, 29). Weights and tokens are
    rotated alike, so their product stays the same. This cuts the error in logits by over half.
    """
    size = gcd(rows.shape[1], _ROTATED_TOGETHER)
    rows = _hadamard(size).forward(rows.reshape(-1, size)).view(rows.shape)
    largest = torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_())
    scales = largest.clamp_(min=1e-12).div_(127)
    return rows.mul_(scales.reciprocal()).round_().to(torch.int8), scales


@cache
def _hadamard(size: int) -> Linear:
    signs = torch.ones(1, 1)
    while len(signs) < size:
        signs = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), signs)
    return _float_linear(signs / size**0.5, None)
