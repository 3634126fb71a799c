"""Count the FLOPs of convolutions and matrix products, with a multiply-add as two."""

import math
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from timetrial.measure.distributed import with_divisors
from timetrial.tasks.base import Content, Task


@torch.no_grad()
def forward_flops(task: Task, model: nn.Module, content: Content) -> int:
    (content,) = with_divisors(task, model, [content])
    with _countable(), FlopCounterMode(display=False) as counter:
        task.loss(model, content)
    return counter.get_total_flops()


def backward_flops(
    task: Task, model: nn.Module, content: Content, autocast: torch.autocast
) -> int | None:
    """Count a real backward pass, since frozen weights make it cheaper. None if that fails."""
    (content,) = with_divisors(task, model, [content])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
    try:
        with _countable(), autocast:
            loss = task.loss(model, content)
        with _countable(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
            torch.autograd.grad(loss, trained, allow_unused=True)  # `backward` would wake DDP
    except RuntimeError:  # unfused attention needs more memory than training did
        traceback.print_exc()
        return None
    return counter.get_total_flops()


@contextmanager
def _countable() -> Iterator[None]:
    """The counter does not know every fused attention kernel, and cannot see into compiled code."""
    with torch.compiler.set_stance("force_eager"), sdpa_kernel(SDPBackend.MATH):
        yield


def _convolution_backward(
    gradient: Sequence[int], image: Sequence[int], weight: Sequence[int], *rest: Any, **_: Any
) -> int:
    """One forward pass for each gradient that is wanted. torch's own formula ignores groups."""
    *_others, is_transposed, _padding, _groups, wanted = rest
    positions = math.prod((image if is_transposed else gradient)[2:])
    return 2 * image[0] * positions * math.prod(weight) * sum(wanted[:2])
