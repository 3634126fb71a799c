"""The clocks of a command, from the moments at which its steps ended."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from timetrial.common.pauses import pauses_in
from timetrial.launch.scripts.counting import Count, count_samples, training_loaders
from timetrial.launch.scripts.events import Axis, Step, steps_of

CURVE_POINTS = 50


@dataclass
class Timing:
    """One process's timed steps, in stretches. With `progress`, one may hold many steps."""

    ready: float  # Unix times: the end of start-up, and the start and end of the timed steps
    start: float
    end: float
    warmup_steps: int
    was_stopped: bool
    steps: list[int]
    seconds: list[float]
    waits: list[float] = field(default_factory=list)  # for a DataLoader
    count: Count | None = None
    loaders: set[int] = field(default_factory=set)  # the ids of the datasets that it trained on
    length: int | None = None  # of the inputs along the axis that is not the batch's
    sequence_length: int | None = None  # that length, if it counts tokens and never changes
    skipped_steps: int = 0  # of a learning-rate finder, or of another phase of the script

    @classmethod
    def from_hook(cls, report: dict[str, Any], warmup_steps: int) -> Self | None:
        """None if the script ended within its warm-up."""
        # The GPU's times and the host's may cross where one kind follows the other.
        ends = (np.maximum.accumulate(report["ends"]) + report["to_unix"]).tolist()
        all_steps = len(ends) - 1
        phases = list(pairwise([*report["starts"], all_steps]))
        first, last = phases[-1]
        if not report["was_stopped"]:  # the phase with the most steps is the training
            first, last = max(reversed(phases), key=lambda phase: phase[1] - phase[0])
        start = first + warmup_steps
        if start >= last:
            return None
        steps = steps_of(report, first, last)
        loaders = training_loaders(steps)
        waits = [sum(b.wait for b in step.batches if b.dataset in loaders) for step in steps]
        axes = {int(model): Axis(*axis) for model, axis in report["axes"].items()}
        return cls(
            ready=ends[0],
            start=ends[start],
            end=ends[last],
            warmup_steps=warmup_steps,
            was_stopped=report["was_stopped"],
            steps=[1] * (last - start),
            seconds=np.diff(ends[start : last + 1]).tolist(),
            waits=waits[warmup_steps:] if any(waits) else [],
            count=count_samples(steps, axes, warmup_steps),
            loaders=loaders,
            length=_length(steps[-1], axes),
            sequence_length=_sequence_length(steps[warmup_steps:], axes),
            skipped_steps=all_steps - len(steps),
        )

    def pauses(self) -> list[float]:
        """The extra seconds of each stretch that took far longer than usual, apart from input."""
        return pauses_in(self.steps, np.subtract(self.seconds, self.waits or 0).tolist())

    def phases(self) -> dict[str, float]:
        waiting = {"input": round(sum(self.waits), 6)} if self.waits else {}
        return waiting | {"pauses": round(sum(self.pauses()), 6)}

    def curve(self) -> tuple[list[int], list[float]]:
        """The steps done and the seconds spent, at evenly spaced points."""
        points = np.unique(np.linspace(0, len(self.steps) - 1, CURVE_POINTS).round().astype(int))
        seconds = np.cumsum(self.seconds)[points].round(4)
        return np.cumsum(self.steps)[points].tolist(), seconds.tolist()


def _length(step: Step, axes: dict[int, Axis]) -> int | None:
    if not step.calls:
        return None
    call = step.calls[0]
    return call.sizes[1 - axes[call.model].number]


def _sequence_length(steps: list[Step], axes: dict[int, Axis]) -> int | None:
    """Lengths that vary include padding, so they would not count real tokens."""
    calls = [call for step in steps for call in step.calls]
    if not all(axes[call.model].is_sequence for call in calls):
        return None
    lengths = {call.sizes[1 - axes[call.model].number] for call in calls}
    return lengths.pop() if len(lengths) == 1 else None


class FirstLine(NamedTuple):
    number: int
    time: float


class ProgressClock:
    """Times a program by the step numbers that it prints.

    Of the lines that arrive together, only the last is known to have been printed just then.
    """

    def __init__(
        self, pattern: str, warmup_steps: int, steps: int | None, seconds: float | None = None
    ) -> None:
        self._pattern = re.compile(pattern)
        self._warmup_steps = warmup_steps
        self._most_steps = steps
        self._most_seconds = seconds
        self.done = 0  # steps, with the warm-up
        self.timing: Timing | None = None
        self._first: FirstLine | None = None
        self._number = 0
        self._stride = 0  # the most steps between two lines

    @property
    def is_finished(self) -> bool:
        return bool(self.timing and self.timing.was_stopped)

    @property
    def has_matched(self) -> bool:
        return self._first is not None

    @property
    def first_update(self) -> float | None:
        """The middle of the first step, estimated, since the first line may be of a later one."""
        if not (self._first and self.timing and self.timing.steps):
            return None
        pace = sum(self.timing.seconds) / sum(self.timing.steps)
        steps_before = max(1, min(self._first.number, self._stride))
        return self._first.time - (steps_before - 0.5) * pace

    def read(self, lines: list[str], now: float) -> None:
        before = self.done
        was_matched = self.has_matched
        are_counted = [self._count(number, now) for number in self._numbers(lines)]
        if not self._first or self.is_finished:
            return
        if timing := self.timing:
            if not all(are_counted):  # that stretch is left out of both the steps and the clock
                timing.end = now
                self.done = before
            elif self.done > before:
                timing.steps.append(self.done - before)
                timing.seconds.append(now - timing.end)
                timing.end = now
                timing.was_stopped = self._has_enough(timing)
        elif self.done >= self._warmup_steps and (self.done > before or not was_matched):
            self.timing = Timing(self._first.time, now, now, self.done, False, [], [])

    def _numbers(self, lines: list[str]) -> list[int]:
        numbers = []
        for found in filter(None, map(self._pattern.search, lines)):
            with suppress(ValueError):
                numbers.append(int(re.sub(r"[,_]", "", found[1] or "")))
        return numbers

    def _count(self, number: int, now: float) -> bool:
        """Add the steps up to this number. False if that many cannot be known."""
        if not self._first:
            self._first = FirstLine(number, now)
            self._number = number
            self.done = number
        elif number > self._number:
            self._stride = max(self._stride, number - self._number)
            self.done = self.done + number - self._number
            self._number = number
        elif number < self._number and number <= max(self._first.number, self._number // 2):
            # A new epoch counts from the start. Any other lower number is from a slower process.
            self._number = number
            prints_every_step = self._stride <= 1 and self._first.number <= 1
            if not (prints_every_step and number == self._first.number):
                return False
            self.done += 1
        return True

    def _has_enough(self, timing: Timing) -> bool:
        is_long = self._most_seconds and timing.end - timing.start > self._most_seconds
        timed = self.done - timing.warmup_steps
        return bool(is_long or (self._most_steps and timed >= self._most_steps))
