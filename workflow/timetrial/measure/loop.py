"""The one training loop, for every task and device."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from timetrial.measure.batches import Batch
from timetrial.measure.recipes import Recipe
from timetrial.measure.team import Team
from timetrial.measure.trace import Trace
from timetrial.study.settings import Workload

SGD_MOMENTUM = 0.9


@dataclass
class Trainer:
    task: ModuleType
    workload: Workload
    recipe: Recipe
    team: Team
    model: nn.Module

    def __post_init__(self) -> None:
        layout = torch.channels_last if self.recipe.channels_last else torch.preserve_format
        self.model.to(self.team.device, memory_format=layout)  # type: ignore[call-overload]
        self.model.train()
        self.parallel = self.model  # `warm_up` wraps it for DDP
        self.optimizer = _optimizer(self.model, self.workload, self.recipe)
        self.scaler = torch.GradScaler("cuda", enabled=self.recipe.precision == "fp16")

    def train(
        self, batches: Iterable[Batch], trace: Trace, should_pause: Callable[[], bool]
    ) -> None:
        """The timed loop. Nothing here may wait for the device: no `.item()`, and no print."""
        trace.start_stretch()
        for batch in batches:
            loss = self._step(batch, learning_rate(self.workload, trace.done, trace.steps))
            trace.add(loss, batch.checksum)
            if should_pause():
                break
        trace.end_stretch()

    def is_finite(self) -> bool:
        """The same on every rank, since they share their gradients. It waits for the device."""
        return all(parameter.isfinite().all() for parameter in self.model.parameters())

    def _step(self, batch: Batch, lr: float) -> torch.Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        loss = self._backward(batch)
        if self.workload.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.workload.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss

    def _backward(self, batch: Batch) -> torch.Tensor:
        with self.recipe.autocast(self.team.device):
            loss = self.task.loss(self.parallel, batch.content)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def warm_up(self, batches: Iterable[Batch]) -> None:
        """Take real steps, then undo them, so that training is all on the training clock."""
        initial = {
            name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()
        }
        for batch in batches:
            if self.team.size > 1 and self.parallel is self.model:
                self.parallel = self._distributed(batch)
            self._step(batch, lr=0)
        self.model.load_state_dict(initial)
        for state in self.optimizer.state.values():
            for value in filter(torch.is_tensor, state.values()):
                value.zero_()  # for AdamW and SGD, the same as new, but already allocated
        torch.manual_seed(self.workload.seed + self.team.rank)

    def _distributed(self, batch: Batch) -> DistributedDataParallel:
        """Looking for unused parameters slows every step, so only models with some do it."""
        self._backward(batch)
        unused = any(p.requires_grad and p.grad is None for p in self.model.parameters())
        self.optimizer.zero_grad()
        return DistributedDataParallel(
            self.model, find_unused_parameters=any(self.team.gather(unused))
        )


def learning_rate(workload: Workload, step: int, steps: int) -> float:
    """A linear rise, then a cosine fall to zero."""
    rising = round(steps * workload.lr_warmup)
    if step < rising:
        return workload.lr * (step + 1) / rising
    return workload.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def _optimizer(model: nn.Module, workload: Workload, recipe: Recipe) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [  # biases and normalisation scales are not decayed
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": workload.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    fused = recipe.fused_optimizer or None  # False would also turn off the default `foreach`
    if workload.optimizer == "sgd":
        return torch.optim.SGD(groups, workload.lr, momentum=SGD_MOMENTUM, fused=fused)
    return torch.optim.AdamW(groups, workload.lr, fused=fused)
