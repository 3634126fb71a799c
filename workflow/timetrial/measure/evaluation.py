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
    on_failure: Callable[[str], None] = lambda error: None,
) -> Quality:
    """Score the first `samples`. Every rank takes part, and rank 0 gets the scores.

    A failure here is noted in the result: it must not cost the hours of training before it.
    """
    world = trainer.world
    if world.size > 1:
        _take_rank_zeros_buffers(trainer.model)
    mine = []
    failure = None
    try:
        batches = data.for_evaluation(_plans(trainer, samples))
        my_samples = len(range(world.rank, samples, world.size))
        mine = _evaluate_share(trainer, batches, on_progress)[:my_samples]  # less any filler
    except Exception as error:
        failure = _noted(error)
        if not isinstance(error, NaNOutputError):  # which comes after the last pass
            on_failure(failure)
    trainer.model.train()
    if reshard := getattr(trainer.model, "reshard", None):
        reshard()  # FSDP2 keeps the root's weights
    results = []
    for share, failure_of_rank in world.all_gather((mine, failure)):
        if failure_of_rank:
            return Quality(metric=metric, error=failure_of_rank)
        results += share
    results.sort(key=lambda pair: pair[0])
    try:
        if [index for index, _ in results] != list(range(samples)):
            raise RuntimeError("the validation samples were not scored exactly once each")
        scores = {}
        if world.rank == 0:
            outputs = [output for _, output in results]
            scores = trainer.task.score(outputs, data.source.splits["val"])
        return Quality(metric=metric, scores=scores, samples=samples)
    except Exception as error:
        return Quality(metric=metric, error=_noted(error))


def _take_rank_zeros_buffers(model: nn.Module) -> None:
    """Each rank has its own BatchNorm statistics, and only one model is to be scored."""
    for buffer in model.buffers():
        shared = buffer.contiguous()
        dist.broadcast(shared, src=0)
        buffer.copy_(shared)


def _plans(trainer: Trainer, samples: int) -> list[BatchPlan]:
    """This rank's batches. A sharded model needs all ranks in each pass, so fillers even them."""
    world = trainer.world
    size = trainer.task.evaluation_batch or trainer.training.micro_batch
    plans = list(evaluation_plans(samples, size, world.rank, world.size))
    if trainer.choices.shard:
        most = math.ceil(samples / world.size / size)
        while len(plans) < most:
            plans.append(BatchPlan(np.array([0])))
    return plans


def _evaluate_share(
    trainer: Trainer, batches: Iterable[Batch], on_progress: Callable[[int], None]
) -> list[tuple[int, Any]]:
    """Evaluate this rank's samples without DDP, which would wait for ranks that have finished."""
    world = trainer.world
    model = trainer.model.eval()
    share = list[tuple[int, Any]]()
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
