"""Note which calls of a model a backward pass reaches. An evaluation with gradients on has none.

A hook on the call's output tells for certain, but costs ten microseconds. So a call that is the
only one before a backward pass gets no hook, and is taken to be trained on.
"""

from __future__ import annotations

from functools import partial, wraps
from itertools import islice
from typing import Any

from .events import BACKWARD_PASS, Events
from .tensors import tensors_in

FIRST_LOSSES = 20
FOLLOWED_OUTPUTS = 4
UNHOOKED_PASSES = 2**40  # their numbers begin here, far from those that torch gives
ENGINE = "_engine_run_backward"  # `backward` and `grad` both call it, in newer versions of torch


class Backward:
    def __init__(self, torch: Any, events: Events) -> None:
        self.torch = torch
        self.events = events
        self.current_pass = getattr(torch._C, "_current_graph_task_id", lambda: -1)
        self._sees_passes = hasattr(torch.autograd, ENGINE)
        self.first_losses: list[Any] = []
        self.keeps_losses = True
        self._accumulates = True  # False in a pass of `autograd.grad`
        self._calls = 0  # since the last backward pass
        self._place = 0  # of the latest call's event
        self._nodes: list[Any] = []  # of the latest call's output, if they have no hook yet

    def install(self) -> None:
        if not self._sees_passes:
            return
        real = getattr(self.torch.autograd, ENGINE)

        @wraps(real)
        def run(*words: Any, **keys: Any) -> Any:
            self._accumulates = keys.get("accumulate_grad", True)
            if self._nodes and self._accumulates:
                self._nodes = []
                self._note(self._place, UNHOOKED_PASSES + self._place)
            elif self._nodes:
                self._add_hooks()
            self._calls = 0
            if self.keeps_losses and self._accumulates:
                self._keep_loss(words[0][0])
            return real(*words, **keys)

        setattr(self.torch.autograd, ENGINE, run)

    def _keep_loss(self, loss: Any) -> None:
        """It stays on the device until the end. A pass within another is a checkpoint's."""
        is_plain = type(loss) is self.torch.Tensor and loss.numel() == 1
        if is_plain and self.current_pass() < 0:
            self.first_losses.append(loss.detach().clone())
            self.keeps_losses = len(self.first_losses) < FIRST_LOSSES

    def before_call(self) -> None:
        if self._nodes:
            self._add_hooks()

    def after_call(self, place: int, output: Any) -> None:
        if isinstance(output, self.torch.Tensor):
            nodes = [output.grad_fn]
        else:
            tensors = islice(tensors_in(self.torch, output), FOLLOWED_OUTPUTS)
            nodes = [tensor.grad_fn for tensor in tensors]
        if any(nodes):
            self._calls += 1
            self._place = place
            self._nodes = nodes
            if self._calls > 1 or not self._sees_passes:
                self._add_hooks()

    def _add_hooks(self) -> None:
        for node in filter(None, self._nodes):
            node.register_prehook(partial(self._reached, self._place))
        self._nodes = []

    def _reached(self, place: int, _: Any) -> None:
        number = self.current_pass() + 1
        self._note(place, number if self._accumulates else -number)

    def _note(self, place: int, backward_pass: int) -> None:
        numbers = self.events.numbers
        is_kept = place < len(numbers)  # a captured call has been taken out
        if is_kept and numbers[place + BACKWARD_PASS] <= 0:
            numbers[place + BACKWARD_PASS] = backward_pass
