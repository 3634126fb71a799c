"""Matrix products in fp32 by oneDNN, for CPUs on which torch's usual library is slow.

torch uses MKL for them. On an AMD CPU with AVX-512, MKL was measured at half of oneDNN's rate.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from timetrial.common.machine import cpu_name

FEWEST_MULTIPLICATIONS = 2**22  # a smaller product does not repay oneDNN's longer call


@cache
def prefers_onednn() -> bool:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and torch.backends.mkldnn.is_available() and "AMD" in cpu_name()


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`, on the CPU."""
    if not _suits_onednn(input, weight):
        return functional.linear(input, weight, bias)
    rows = input.reshape(-1, input.shape[-1])
    return _Linear.apply(rows, weight, bias).view(*input.shape[:-1], -1)


def _suits_onednn(input: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False  # they need torch's own operator
    is_fp32 = input.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = not input.is_nested and input.numel() * len(weight) >= FEWEST_MULTIPLICATIONS
    return is_fp32 and is_large and prefers_onednn() and bool(torch.backends.mkldnn.enabled)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        of_rows, of_weight, of_bias = context.needs_input_grad
        return (
            linear(gradient, weight.T) if of_rows else None,
            linear(gradient.T, rows.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )
