"""Losses that mean the same however the global batch is divided."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist


def with_divisors(
    task: ModuleType, model: torch.nn.Module, parts: Sequence[dict[str, Any]], alone: bool = False
) -> Sequence[dict[str, Any]]:
    """Give each micro-batch the task's `tally`, as a mean over all micro-batches and ranks.

    With each summed loss divided by that, their average is the mean over the global batch.
    """
    tallies: list[Any] = (
        [task.tally(model, part) for part in parts] if hasattr(task, "tally") else [None]
    )
    if tallies[0] is None:
        return parts
    total, shares = torch.stack(tallies).sum(0).float(), len(parts)
    if dist.is_initialized() and not alone:
        dist.all_reduce(total)
        shares *= dist.get_world_size()
    divisor = total.clamp(min=1) / shares
    return [part | {"divisor": divisor} for part in parts]
