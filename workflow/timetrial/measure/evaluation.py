"""Score the trained model on the validation split."""

import math
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from timetrial.measure.input.order import Batch, BatchPlan, evaluation_plans
from timetrial.measure.input.pipeline import InputPipeline
from timetrial.measure.probes.untrained import watching_outputs
from timetrial.measure.step import Trainer
from timetrial.records.parts import Quality


class NaNOutputError(Exception):
    """The model's output was NaN or infinite, so any score of it would be chance."""


@torch.no_grad()
def evaluate(
    trainer: Trainer,
    data: InputPipeline,
    samples: int,
    metric: str,
    on_progress: Callable[[int], None] = lambda scored: None,
) -> Quality:
    """Score the first `samples`. Every rank takes part, and rank 0 gets the scores.

    A failure here is noted in the result: it must not cost the hours of training before it.
    """
    task, world, split = trainer.task, trainer.world, data.source.splits["val"]
    if world.size > 1:
        for buffer in trainer.model.buffers():  # one model: rank 0's BatchNorm statistics
            shared = buffer.contiguous()
            dist.broadcast(shared, src=0)
            buffer.copy_(shared)
    try:
        size = task.evaluation_batch or trainer.training.micro_batch
        plans = list(evaluation_plans(samples, size, world.rank, world.size))
        count = len(range(world.rank, samples, world.size))
        if trainer.choices.shard:  # each forward pass needs all ranks, so none may have fewer
            plans += [BatchPlan(np.array([0]))] * (
                math.ceil(samples / world.size / size) - len(plans)
            )
        mine = _evaluate_share(trainer, data.for_evaluation(plans), on_progress)[:count]
        failure = None
    except Exception as error:
        mine, failure = [], _noted(error)
    getattr(trainer.model.train(), "reshard", lambda: None)()  # FSDP2 keeps the root's weights
    shares, failures = zip(*world.all_gather((mine, failure)), strict=True)
    if any(failures):
        return Quality(metric=metric, error=next(filter(None, failures)))
    results = sorted((pair for share in shares for pair in share), key=lambda pair: pair[0])
    try:
        if [index for index, _ in results] != list(range(samples)):
            raise RuntimeError("the validation samples were not scored exactly once each")
        scores = task.score([result for _, result in results], split) if world.rank == 0 else {}
        return Quality(metric=metric, scores=scores, samples=samples)
    except Exception as error:
        return Quality(metric=metric, error=_noted(error))


def _evaluate_share(
    trainer: Trainer, batches: Iterable[Batch], on_progress: Callable[[int], None]
) -> list[tuple[int, Any]]:
    """Evaluate this rank's samples without DDP, which would wait for ranks that have finished."""
    world, model, share = trainer.world, trainer.model.eval(), list[tuple[int, Any]]()
    # One pass cannot repay compiling again for evaluation's graphs.
    with (
        torch.compiler.set_stance("force_eager"),
        trainer.choices.autocast(world.device),
        _refusing_nan(model),
    ):
        for batch in batches:
            share += zip(batch.indices, trainer.task.evaluate(model, batch.content), strict=True)
            on_progress(len(share))
    return share


@contextmanager
def _refusing_nan(model: nn.Module) -> Iterator[None]:
    """Check the outputs, but read the answer only at the end, so that no batch waits for it."""
    largest: list[torch.Tensor] = []

    def note(output: torch.Tensor) -> None:
        if output.is_floating_point() and output.numel():
            largest.append(output.amax().float())  # which is NaN if any value is

    with watching_outputs(model, note):
        yield
    if largest and not torch.stack(largest).max() < torch.inf:  # masked logits may be -inf
        raise NaNOutputError


def _noted(error: Exception) -> str:
    traceback.print_exception(error)
    return type(error).__name__  # its message may hold paths, which stay out of records
