"""One training step: forward, backward and update, for every task and device."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from timetrial.launch.config import Training
from timetrial.measure.distributed import TimedDDP, with_divisors
from timetrial.measure.input.order import Batch
from timetrial.measure.masks import is_from_transformers, masks_without_reads
from timetrial.measure.recipes import Choices
from timetrial.measure.sharding import local
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.world import World
from timetrial.tasks.base import Content, Task

SGD_MOMENTUM = 0.9

Step = Sequence[Batch]  # its micro-batches; most often one


class Trainer:
    """A model that `parallelize` has been applied to, and its optimiser."""

    replay_bytes = 0  # the memory that a step takes without allocating it, as a CUDA graph does

    def __init__(
        self,
        task: Task,
        parallel: nn.Module,
        training: Training,
        choices: Choices,
        world: World,
        timer: PhaseTimer,
    ) -> None:
        self.task = task
        self.parallel = parallel
        self.training = training
        self.choices = choices
        self.world = world
        self.timer = timer
        self.model = parallel.module if isinstance(parallel, TimedDDP) else parallel
        self._has_masks = is_from_transformers(self.model)
        self.optimizer = _optimizer(self.model, training, choices)
        self.scaler = torch.GradScaler(
            world.device.handle.type, enabled=choices.precision == "fp16"
        )

    def step(self, step: Step, lr: float) -> torch.Tensor:
        """Take one step, and return its loss without reading it from the device."""
        self.set_rate(lr)
        return self.update(step)

    def set_rate(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    def update(self, step: Step) -> torch.Tensor:
        if self.choices.compile_mode:  # CUDA graphs may now reuse the last step's memory
            torch.compiler.cudagraph_mark_step_begin()
        loss = self.backward(step)
        if self.training.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.timer.end("optimizer")
        return loss

    def backward(self, step: Step) -> torch.Tensor:
        """Accumulate the gradients of the step's micro-batches."""
        contents = [batch.content for batch in step]
        *earlier, last = with_divisors(self.task, self.model, contents, self.world.size)
        if self.world.size > 1:
            self.timer.end("communication")  # the ranks have agreed on the divisor
        reduces_later = earlier and self.choices.reduce_once
        with self.no_sync() if reduces_later else nullcontext():
            losses = [self._accumulate(content, len(step)) for content in earlier]
        total = self._accumulate(last, len(step))
        for loss in losses:
            total = total + loss
        return total

    def no_sync(self) -> AbstractContextManager[None]:
        """Inside it, DDP does not all-reduce the gradients."""
        return self.parallel.no_sync() if isinstance(self.parallel, TimedDDP) else nullcontext()

    def drop_graphs(self) -> None:
        """Take eager steps from now on."""

    def reset_optimizer(self) -> None:
        for of_a_weight in self.optimizer.state.values():
            for value in filter(torch.is_tensor, of_a_weight.values()):
                value.zero_()  # for AdamW and SGD, the same as new, but already allocated

    def is_finite(self) -> bool:
        """Whether all weights are finite. It waits for the device. All ranks agree."""
        mine = all(local(parameter).isfinite().all() for parameter in self.model.parameters())
        return all(self.world.all_gather(mine)) if self.choices.shard else mine

    def _accumulate(self, content: Content, parts: int) -> torch.Tensor:
        masks = masks_without_reads("positions" in content) if self._has_masks else nullcontext()
        with self.choices.autocast(self.world.device), masks:
            loss = self.task.loss(self.parallel, content)
        if parts > 1:
            loss = loss / parts
        scaled = self.scaler.scale(loss)
        self.timer.end("forward")
        if self.world.size > 1:
            self.timer.end_backward_before_all_reduce(scaled)
            scaled.backward()  # within it, the phase "backward" ends and the next begins
            self.timer.end("communication")
        else:
            scaled.backward()
            self.timer.end("backward")
        return loss.detach()


def learning_rate(training: Training, step: int) -> float:
    """A linear rise, then a cosine fall to zero."""
    rising = round(training.steps * training.lr_warmup)
    if step < rising:
        return training.lr * (step + 1) / rising
    angle = math.pi * (step - rising) / (training.steps - rising)
    return training.lr * (1 + math.cos(angle)) / 2


def _optimizer(model: nn.Module, training: Training, choices: Choices) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [  # biases and normalisation scales are not decayed
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    fused = choices.fused_optimizer or None  # False would also turn off the default `foreach`
    if training.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, training.lr, momentum=SGD_MOMENTUM, fused=fused)
        for parameter in trained:  # fused SGD leaves them unset if fp16 skips its first step
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(groups, training.lr, fused=fused)
