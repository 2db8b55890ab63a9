"""The private names of transformers and torch that are used. A test fails when one moves."""

from typing import Any

import torch
from torch import Tensor

_ONEDNN: Any = torch.ops.mkldnn


def attention_of(config: Any) -> str | None:
    name: str | None = config._attn_implementation
    return name


def forget_attention(config: Any) -> None:
    """Let transformers choose the attention. A model's own choice could name code on the hub."""
    config._attn_implementation = None


def onednn_takes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        return False  # It is no x86 build.
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and bool(_ONEDNN._is_mkldnn_bf16_supported())
    )


def onednn_weight(weight: Tensor) -> Tensor:
    """Return a linear layer's weight in the order in which oneDNN's kernels read it."""
    packed: Tensor = _ONEDNN._reorder_linear_weight(weight, 768)
    return packed


def onednn_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None, *, gelu: bool = False
) -> Tensor:
    product: Tensor = _ONEDNN._linear_pointwise(
        rows, weight, bias, "gelu" if gelu else "none", [], "none" if gelu else ""
    )
    return product


def onednn_linear_plus(rows: Tensor, weight: Tensor, bias: Tensor | None, other: Tensor) -> Tensor:
    total: Tensor = _ONEDNN._linear_pointwise.binary(rows, other, weight, bias, "add")
    return total


def int8_product(left: Tensor, right: Tensor) -> Tensor:
    """Return the product of two 8-bit matrices, in float32."""
    if not torch.cpu.get_capabilities().get("avx512_vnni"):
        return left.float() @ right.float()  # There, torch's own product is a slow plain loop.
    sums = torch._int_mm(left, right)
    return sums.view(torch.float32).copy_(sums)  # In place, since it is large.
