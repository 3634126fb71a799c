"""Score the trained model on the validation split."""

import traceback
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist

from timetrial.measure.batches import Feeder
from timetrial.measure.loop import Trainer
from timetrial.measure.order import Batch, evaluation_orders
from timetrial.study.record import Quality


@torch.no_grad()
def evaluate(
    trainer: Trainer,
    feeder: Feeder,
    batch_size: int,
    samples: int,
    on_progress: Callable[[int], None] = lambda scored: None,
) -> Quality:
    """Every rank takes part, and rank 0 gets the scores. The first `samples` are scored.

    A failure here is noted in the result: it must not cost the hours of training before it.
    """
    task, team, split = trainer.task, trainer.team, feeder.splits["val"]
    if team.size > 1:
        for buffer in trainer.model.buffers():  # one model: rank 0's BatchNorm statistics
            shared = buffer.contiguous()
            dist.broadcast(shared, src=0)
            buffer.copy_(shared)
    try:
        orders = evaluation_orders(samples, batch_size, team.rank, team.size)
        mine, failure = _assess_share(trainer, feeder.from_files(orders), on_progress), None
    except Exception as error:
        mine, failure = [], _noted(error)
    trainer.model.train()
    shares, failures = zip(*team.gather((mine, failure)), strict=True)
    if any(failures):
        return Quality(metric=task.METRIC, error=next(filter(None, failures)))
    results = sorted((pair for share in shares for pair in share), key=lambda pair: pair[0])
    try:
        if [index for index, _ in results] != list(range(samples)):
            raise RuntimeError("the validation samples were not scored exactly once each")
        scores = task.score([result for _, result in results], split) if team.rank == 0 else {}
        return Quality(metric=task.METRIC, scores=scores, samples=samples)
    except Exception as error:
        return Quality(metric=task.METRIC, error=_noted(error))


def _assess_share(
    trainer: Trainer, batches: Iterable[Batch], on_progress: Callable[[int], None]
) -> list[tuple[int, Any]]:
    """Without the DDP wrapper, which would wait for ranks that have no batch left."""
    team, model, share = trainer.team, trainer.model.eval(), list[tuple[int, Any]]()
    # One pass cannot repay compiling again for evaluation's graphs.
    with torch.compiler.set_stance("force_eager"), trainer.choices.autocast(team.device):
        for batch in batches:
            share += zip(batch.indices, trainer.task.assess(model, batch.content), strict=True)
            on_progress(len(share))
    return share


def _noted(error: Exception) -> str:
    traceback.print_exception(error)
    return type(error).__name__  # its message may hold paths, which stay out of records
