"""Losses that mean the same on one process and on many."""

import torch
import torch.distributed as dist


def mean_over_ranks(count: torch.Tensor) -> torch.Tensor:
    """Divide a rank's summed loss by this, and DDP's average is the mean over the global batch."""
    count = count.detach().float().clone()
    if dist.is_initialized():
        dist.all_reduce(count)
        return count.clamp(min=1) / dist.get_world_size()
    return count.clamp(min=1)
