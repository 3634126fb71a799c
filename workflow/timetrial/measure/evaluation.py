"""Score the trained model on the validation split."""

import torch
import torch.distributed as dist

from timetrial.measure.batches import Feeder
from timetrial.measure.loop import Trainer
from timetrial.measure.order import evaluation_orders
from timetrial.study.record import Quality


@torch.no_grad()
def evaluate(trainer: Trainer, feeder: Feeder) -> Quality:
    """Every rank takes part, and rank 0 gets the scores."""
    task, team, model, split = trainer.task, trainer.team, trainer.model, feeder.splits["val"]
    if team.size > 1:
        for buffer in model.buffers():  # score one model: rank 0's BatchNorm statistics
            shared = buffer.contiguous()
            dist.broadcast(shared, src=0)
            buffer.copy_(shared)
    model.eval()  # without the DDP wrapper, which would wait for ranks that have no batch left
    mine: list[tuple[int, object]] = []
    for batch in feeder.batches(
        evaluation_orders(trainer.workload, len(split), team.rank, team.size)
    ):
        with trainer.recipe.autocast(team.device):
            mine += zip(batch.indices, task.assess(model, batch.content), strict=True)
    results = sorted((pair for share in team.gather(mine) for pair in share), key=lambda p: p[0])
    if [index for index, _ in results] != list(range(len(split))):
        raise RuntimeError("the validation samples were not scored exactly once each")
    scores = task.score([result for _, result in results], split) if team.rank == 0 else {}
    return Quality(metric=task.METRIC, scores=scores, samples=len(results))
