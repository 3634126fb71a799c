"""The one training loop, for every task and device."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch import nn

from timetrial.measure.compiling import compile_model
from timetrial.measure.laps import LappedDDP, Laps, end_backward_before_waiting
from timetrial.measure.order import Batch
from timetrial.measure.recipes import Choices
from timetrial.measure.team import Team
from timetrial.measure.trace import Trace
from timetrial.study.workload import Workload
from timetrial.tasks.parts.ranks import with_divisors

SGD_MOMENTUM = 0.9

Step = Sequence[Batch]  # its micro-batches; most often one


@dataclass
class Trainer:
    task: ModuleType
    workload: Workload
    choices: Choices
    team: Team
    model: nn.Module
    laps: Laps = field(default_factory=Laps)

    def __post_init__(self) -> None:
        layout = torch.channels_last if self.choices.channels_last else torch.preserve_format
        self.model.to(self.team.device, memory_format=layout)  # type: ignore[call-overload]
        self.model.train()
        if self.choices.static_shapes:
            getattr(self.model, "fix_shapes", lambda: None)()
        self.parallel = self.model  # `warm_up` wraps it for DDP
        self.optimizer = _optimizer(self.model, self.workload, self.choices)
        self.scaler = torch.GradScaler(
            self.team.device.type, enabled=self.choices.precision == "fp16"
        )

    def train(self, steps: Iterable[Step], trace: Trace, should_pause: Callable[[], bool]) -> None:
        """The timed loop. Nothing here may wait for the device: no `.item()`, and no print."""
        trace.start_stretch()
        for step in steps:
            self.laps.end("input")
            loss = self.step(step, learning_rate(self.workload, trace.done, trace.steps))
            trace.add(loss, sum(batch.checksum for batch in step))
            pause = should_pause()
            self.laps.end("other")
            if pause:
                break
        trace.end_stretch()

    def is_finite(self) -> bool:
        """The same on every rank, since they share their gradients. It waits for the device."""
        return all(parameter.isfinite().all() for parameter in self.model.parameters())

    def step(self, step: Step, lr: float) -> torch.Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        loss = self._backward(step)
        if self.workload.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.workload.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.laps.end("optimizer")
        return loss

    def without_reducing(self) -> AbstractContextManager[None]:
        return getattr(self.parallel, "no_sync", nullcontext)()

    def _backward(self, step: Step) -> torch.Tensor:
        alone, contents = self.parallel is self.model, [batch.content for batch in step]
        *earlier, last = with_divisors(self.task, self.model, contents, alone)
        if not alone:
            self.laps.end("communication")
        with self.without_reducing() if earlier and self.choices.reduce_once else nullcontext():
            losses = [self._accumulate(content, len(step)) for content in earlier]
        return sum(losses, self._accumulate(last, len(step)))

    def _accumulate(self, content: dict[str, Any], parts: int) -> torch.Tensor:
        with self.choices.autocast(self.team.device):
            loss = self.task.loss(self.parallel, content)
        loss = loss / parts if parts > 1 else loss
        scaled, alone = self.scaler.scale(loss), self.parallel is self.model
        self.laps.end("forward")
        if not alone:
            end_backward_before_waiting(scaled, self.laps)
        scaled.backward()
        self.laps.end("backward" if alone else "communication")
        return loss.detach()

    def warm_up(self, steps: Iterable[Step]) -> None:
        """Take real steps, then undo them, so that training is all on the training clock."""
        initial = {
            name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()
        }
        for number, step in enumerate(steps):
            if number == 0 and self.team.size > 1:
                self.parallel = self._distributed(step)
            if number == 0 and self.choices.compile:  # inside DDP, which then splits the graph
                compile_model(self.model, static=self.choices.static_shapes)
            self.step(step, lr=0)
        self.model.load_state_dict(initial)
        for state in self.optimizer.state.values():
            for value in filter(torch.is_tensor, state.values()):
                value.zero_()  # for AdamW and SGD, the same as new, but already allocated
        torch.manual_seed(self.workload.seed + self.team.rank)

    def _distributed(self, step: Step) -> LappedDDP:
        """Looking for unused parameters slows every step, so only models with some do it."""
        self._backward(step[:1])
        unused = any(p.requires_grad and p.grad is None for p in self.model.parameters())
        self.optimizer.zero_grad()
        parallel = LappedDDP(
            self.model,
            find_unused_parameters=any(self.team.gather(unused)),
            gradient_as_bucket_view=self.choices.lean_ddp,
        )
        # Training reads no running statistics, and evaluation takes rank 0's anyway.
        parallel.broadcast_buffers = not self.choices.lean_ddp
        parallel.laps = self.laps
        return parallel


def learning_rate(workload: Workload, step: int, steps: int) -> float:
    """A linear rise, then a cosine fall to zero."""
    rising = round(steps * workload.lr_warmup)
    if step < rising:
        return workload.lr * (step + 1) / rising
    return workload.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def _optimizer(model: nn.Module, workload: Workload, choices: Choices) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [  # biases and normalisation scales are not decayed
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": workload.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    fused = choices.fused_optimizer or None  # False would also turn off the default `foreach`
    if workload.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, workload.lr, momentum=SGD_MOMENTUM, fused=fused)
        for parameter in trained:  # fused SGD leaves them unset if fp16 skips its first step
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(groups, workload.lr, fused=fused)
