"""The clocks of a command, from the moments at which its steps ended."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np

from timetrial.common.pauses import pauses_in
from timetrial.launch.scripts.counting import Count, count_samples, training_loaders
from timetrial.launch.scripts.events import Axis, Step, steps_of
from timetrial.launch.scripts.window import epoch_of, settle, window_of
from timetrial.records.parts import Epoch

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
    slowest_warmup: float = 0  # the extra seconds of the slowest step before the clock
    round_steps: int | None = None
    epoch: Epoch | None = None

    @classmethod
    def from_hook(
        cls, report: dict[str, Any], warmup_steps: int, first_rank: Self | None = None
    ) -> Self | None:
        """None if the script ended within its warm-up. All ranks time the first one's steps."""
        # The GPU's times and the host's may cross where one kind follows the other.
        ends = (np.maximum.accumulate(report["ends"]) + report["to_unix"]).tolist()
        first, start, last = _on_the_clock(report, warmup_steps)
        if start >= last:
            return None
        window = window_of(report, ends, start, last)
        epoch = epoch_of(report, window)
        if first_rank:
            start = first + first_rank.warmup_steps
            if window.start <= start < window.last:
                window.cut(start, start + len(first_rank.steps))
            window.round_steps = first_rank.round_steps
        elif report["was_stopped"] or (epoch and epoch.is_thinned):
            settle(window, report["rounds"])
        warmup_steps = window.start - first
        steps = steps_of(report, first, window.last)
        loaders = training_loaders(steps)
        waits = [sum(b.wait for b in step.batches if b.dataset in loaders) for step in steps]
        axes = {int(model): Axis(*axis) for model, axis in report["axes"].items()}
        before_the_clock = np.diff(ends[first : window.start + 1]) - waits[:warmup_steps]
        if arrivals := [b.arrived for b in steps[0].batches if b.dataset in loaders]:
            # What comes before the first batch is the script's start-up.
            before_the_clock[0] = ends[first + 1] - report["to_unix"] - max(arrivals)
        other_steps = len(ends) - 1 - (last - first)
        return cls(
            ready=ends[0],
            start=ends[window.start],
            end=ends[window.last],
            warmup_steps=warmup_steps,
            was_stopped=report["was_stopped"],
            steps=[1] * len(window.seconds),
            seconds=window.seconds.tolist(),
            waits=np.minimum(waits[warmup_steps:], window.seconds).tolist() if any(waits) else [],
            count=count_samples(steps, axes, warmup_steps),
            loaders=loaders,
            length=_length(steps[-1], axes),
            sequence_length=_sequence_length(steps[warmup_steps:], axes),
            skipped_steps=0 if report["takes_turns"] else other_steps,
            slowest_warmup=max(0, before_the_clock.max() - window.seconds.mean()),
            round_steps=window.round_steps,
            epoch=epoch,
        )

    @property
    def train(self) -> float:
        """The seconds of the timed steps, and their share of an epoch's end."""
        return sum(self.seconds) + self._share_of_the_end()

    def _share_of_the_end(self) -> float:
        epoch = self.epoch
        if not (epoch and epoch.end_seconds):
            return 0
        return epoch.end_seconds * sum(self.steps) / epoch.steps

    def pauses(self) -> list[float]:
        """The extra seconds of each stretch that took far longer than usual, apart from input."""
        return pauses_in(self.steps, np.subtract(self.seconds, self.waits or 0).tolist())

    def phases(self) -> dict[str, float]:
        waiting = {"input": round(sum(self.waits), 6)} if self.waits else {}
        has_an_end = self.epoch and self.epoch.end_seconds is not None
        end = {"epoch_end": round(self._share_of_the_end(), 6)} if has_an_end else {}
        return waiting | {"pauses": round(sum(self.pauses()), 6)} | end

    def curve(self) -> tuple[list[int], list[float]]:
        """The steps done and the seconds spent, at evenly spaced points."""
        points = np.unique(np.linspace(0, len(self.steps) - 1, CURVE_POINTS).round().astype(int))
        seconds = np.cumsum(self.seconds)[points].round(4)
        return np.cumsum(self.steps)[points].tolist(), seconds.tolist()


def _on_the_clock(report: dict[str, Any], warmup_steps: int) -> tuple[int, int, int]:
    """The steps that had been taken when the training began, when its clock did, and at its end."""
    phases = list(pairwise([*report["starts"], len(report["ends"]) - 1]))
    first, last = phases[-1]
    if not report["was_stopped"]:  # the phase with the most steps is the training
        first, last = max(reversed(phases), key=lambda phase: phase[1] - phase[0])
    start = report["clock_start"] or 0
    return first, start if first < start < last else first + warmup_steps, last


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
