"""Decide which calls of an optimiser end a step of training."""

from __future__ import annotations

import math
import sys
import weakref
from typing import Any, Callable

from .wrapping import wrap

STEPS_TO_TAKE_OVER = 20  # by another optimiser, while the followed one takes none
SHORTEST_TURN = 2  # steps
LONGEST_TURN = 10  # of a critic, in turns of its actor
MOST_RESTARTS = 2  # a script may make a new optimiser for each epoch
STEPS_TO_SHOW_A_HABIT = 10  # a sweep, or a step within a step
SMALLEST_SWEEP = 1.02  # the factor by which a finder raises the learning rate in each step


class Optimizers:
    """Follows one optimiser at a time: the first that steps, until another takes over.

    A GAN has other optimisers beside it, a critic's takes turns with it, and a learning-rate
    finder has one before it.
    """

    def __init__(
        self, on_step: Callable[[], None], on_restart: Callable[[], None], is_stopped: bool
    ) -> None:
        self.on_step = on_step
        self.on_restart = on_restart  # the steps so far were not the training
        self.is_stopped = is_stopped  # whether the script will be, after its timed steps
        self.followed_weights: list[Any] = []
        self.is_new_round = False  # whether others have had a turn since the step before
        self.takes_turns = False
        self._built: weakref.WeakSet[Any] = weakref.WeakSet()  # before any step
        self._partners: weakref.WeakSet[Any] = weakref.WeakSet()  # they never take over
        self._followed_steps = 0
        self._followed: Callable[[], Any] = lambda: None
        self._former: Callable[[], Any] = lambda: None
        self._settings: tuple[type, float] | None = None
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._steps_of_others: dict[int, int] = {}
        self._rate = math.nan
        self._growth = math.nan
        self._steady_steps = 0
        self._plain_steps = 0
        self._calls = 0
        self._restarts = 0
        self._is_in_deepspeed = False

    def install(self, torch: Any, module: Any) -> None:
        self._base_class = module.Optimizer
        module.register_optimizer_step_post_hook(self._after_step)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        wrap(scaler, "step", self._count_if_skipped)

    def install_in_deepspeed(self, module: Any) -> None:
        wrap(module.DeepSpeedEngine, "_take_model_step", self._deepspeed_step)

    def note_new_optimizer(self, optimizer: Any) -> None:
        """Building one gives its class the hook, which a subclass's step may then call twice."""
        self._plain_steps = 0
        if not self._calls:
            self._built.add(optimizer)

    def weights(self) -> list[Any]:
        """Those of the followed optimiser, and of each that has stepped beside it."""
        found = {id(each): each for each in self.followed_weights}
        for optimizer in self._seen:
            found.update((id(each), each) for each in _weights_of(optimizer))
        return list(found.values())

    def _after_step(self, optimizer: Any, *_arguments: Any) -> None:
        if self._is_in_deepspeed:
            return
        # Looking through the stack takes microseconds, so it ends once it keeps finding nothing.
        if self._plain_steps < STEPS_TO_SHOW_A_HABIT or optimizer is not self._followed():
            if _is_inside_another_step(sys._getframe(1)):
                self._plain_steps = 0
                return
            if optimizer is self._followed():
                self._plain_steps += 1
        self._stepped(optimizer)

    def _count_if_skipped(
        self, real: Callable[..., Any], scaler: Any, optimizer: Any, *words: Any, **keys: Any
    ) -> Any:
        """A step that GradScaler skips after an overflow has done its work all the same."""
        before = self._calls
        result = real(scaler, optimizer, *words, **keys)
        if self._calls != before:
            return result
        if isinstance(optimizer, self._base_class):
            self._stepped(optimizer)
        elif self._followed() is not None and self._shares_weights(optimizer):  # as LARC wraps one
            self._stepped(self._followed())
        return result

    def _deepspeed_step(
        self, real: Callable[..., Any], engine: Any, *words: Any, **keys: Any
    ) -> Any:
        """ZeRO calls the optimiser once for each part of the weights, within one update."""
        self._is_in_deepspeed = True
        try:
            result = real(engine, *words, **keys)
        finally:
            self._is_in_deepspeed = False
        self._stepped(engine.basic_optimizer, engine)
        return result

    def _stepped(self, optimizer: Any, engine: Any = None) -> None:
        self._calls += 1
        if optimizer is not self._followed():
            if not self._takes_over(optimizer):
                return
            # Between its calls, ZeRO 3 leaves the optimiser with no weights.
            weights = _weights_of(optimizer) if engine is None else list(engine.parameters())
            self._follow(optimizer, weights)
        self._followed_steps += 1
        self.is_new_round = False
        if self._steps_of_others:
            self.is_new_round = max(self._steps_of_others.values()) >= SHORTEST_TURN
            self._steps_of_others.clear()
        if self._steady_steps < STEPS_TO_SHOW_A_HABIT:
            self._steady_steps += 1
            if self._is_sweeping(_learning_rate(optimizer)):
                self._steady_steps = 0
                self.on_restart()
        self.on_step()

    def _takes_over(self, optimizer: Any) -> bool:
        if self._followed() is None or optimizer is self._former():
            return True
        if optimizer not in self._seen:
            self._seen.add(optimizer)
            if self._shares_weights(optimizer):
                return True
        steps = self._steps_of_others.get(id(optimizer), 0) + 1
        self._steps_of_others[id(optimizer)] = steps
        if optimizer in self._partners:
            return False
        # Its turn could hold all the timed steps, before it shows itself to be one.
        may_be_a_critic = self.is_stopped and optimizer in self._built
        return steps >= max(
            STEPS_TO_TAKE_OVER, LONGEST_TURN * self._followed_steps if may_be_a_critic else 0
        )

    def _shares_weights(self, optimizer: Any) -> bool:
        followed = set(map(id, self.followed_weights))
        return any(id(each) in followed for each in _weights_of(optimizer))

    def _follow(self, optimizer: Any, weights: list[Any]) -> None:
        before = self._followed()
        settings = type(optimizer), _learning_rate(optimizer)
        goes_on = before is None and self._settings in (None, settings)
        if optimizer is self._former():  # the two take turns, so the first of them is followed
            self._former = lambda: None
            if before is not None:
                self.takes_turns = True
                self._partners.add(before)
        else:
            self._former = self._followed
            if before is not None:
                self._seen.discard(before)
        self._followed = weakref.ref(optimizer)
        self._seen.add(optimizer)
        self._settings = settings
        self._steady_steps = 0
        self._followed_steps = 0
        self._steps_of_others.clear()
        self.followed_weights = weights
        if not goes_on and self._restarts < MOST_RESTARTS:
            self._restarts += 1
            self.on_restart()

    def _is_sweeping(self, rate: float) -> bool:
        """Whether the learning rate has twice been multiplied by one factor, as a finder does."""
        before = self._growth
        self._growth = rate / self._rate if self._rate else math.nan
        self._rate = rate
        return self._growth > SMALLEST_SWEEP and math.isclose(self._growth, before, rel_tol=1e-4)


def _is_inside_another_step(frame: Any) -> bool:
    """Whether a wrapper's or a subclass's step has called this one. Only the outer one counts."""
    step = frame.f_code
    while frame := frame.f_back:
        if frame.f_code is step:
            return True
    return False


def _weights_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _learning_rate(optimizer: Any) -> float:
    """0 if it is a tensor, since reading that would wait for the device."""
    rate = optimizer.param_groups[0].get("lr")
    return rate if isinstance(rate, float) else 0
