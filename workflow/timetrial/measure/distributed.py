"""Train one model on several processes, with the loss of a single process."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from timetrial.measure.compiling import compile_model
from timetrial.measure.recipes import Choices
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.world import World
from timetrial.tasks.base import Content, Task


class TimedDDP(DistributedDataParallel):
    """Counts the broadcast of BatchNorm's statistics as communication, not as the forward pass."""

    timer: PhaseTimer

    def _sync_buffers(self) -> None:
        self.timer.end("forward")
        super()._sync_buffers()
        self.timer.end("communication")


def parallelize(
    model: nn.Module, task: Task, batch: Content, choices: Choices, world: World, timer: PhaseTimer
) -> nn.Module:
    """Wrap the model for its processes and compile it. Build the optimiser only after this."""
    parallel = model
    if world.size > 1 and not choices.uses_fsdp:
        # Looking for unused parameters slows every step, so first see if the model has any.
        with choices.autocast(world.device):
            loss = task.loss(model, *with_divisors(task, model, [batch]))
        loss.backward()
        unused = any(p.requires_grad and p.grad is None for p in model.parameters())
        model.zero_grad()
        parallel = TimedDDP(
            model,
            find_unused_parameters=any(world.all_gather(unused)),
            gradient_as_bucket_view=choices.lean_ddp,
        )
        # Training reads no running statistics, and evaluation takes rank 0's anyway.
        parallel.broadcast_buffers = not choices.lean_ddp
        parallel.timer = timer
    if choices.compile:  # inside DDP, which then splits the graph at its buckets
        compile_model(
            model,
            static=choices.static_shapes,
            mode=choices.compile_mode,
            by_blocks=choices.compile_blocks,
        )
    return parallel


def with_divisors(
    task: Task, model: nn.Module, batches: Sequence[Content], ranks: int = 1
) -> Sequence[Content]:
    """Give each micro-batch a `divisor`: the mean `loss_count` over all micro-batches and ranks.

    When each divides its summed loss by that, their average is the mean over the global batch.
    """
    counts = [count for batch in batches if (count := task.loss_count(model, batch)) is not None]
    if not counts:
        return batches
    total = torch.stack(counts).sum(0).float()
    if ranks > 1:
        dist.all_reduce(total)
    divisor = total.clamp(min=1) / (len(batches) * ranks)
    return [batch | {"divisor": divisor} for batch in batches]
