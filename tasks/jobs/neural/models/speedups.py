"""Multiply a few rows by large weights faster, on x86 CPUs."""

import torch

#: MKL is slow to multiply this many rows by large weights, and twice as fast the other way round.
_FEW_ROWS = range(10, 48)


class _Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.numel() // self.in_features not in _FEW_ROWS:
            return super().forward(input)
        product = (self.weight @ input.reshape(-1, self.in_features).T).T.contiguous()
        product = product if self.bias is None else product.add_(self.bias)
        return product.view(*input.shape[:-1], self.out_features)


def speed_up_small_batches(network: torch.nn.Module) -> None:
    if not torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        return
    for layer in network.modules():
        if (
            type(layer) is torch.nn.Linear
            and layer.weight.is_cpu
            and layer.weight.dtype == torch.float32
        ):
            layer.__class__ = _Linear
