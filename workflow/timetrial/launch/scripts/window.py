"""Choose which of a command's steps stand for its job, and weigh in the end of an epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from timetrial.common.pauses import PAUSED_SHARE, extra_seconds, slow_start
from timetrial.records.parts import Epoch

UNSURE_SHARE = 0.1  # of an epoch's time


@dataclass
class Window:
    """Steps are counted from the script's first, and `seconds[0]` is that of step `start + 1`."""

    start: int
    seconds: np.ndarray  # without the ends of epochs
    epoch_ends: list[float]  # the seconds of each
    round_steps: int | None = None  # if it holds whole rounds

    @property
    def last(self) -> int:
        return self.start + len(self.seconds)

    def cut(self, start: int, last: int | None = None) -> None:
        self.seconds = self.seconds[start - self.start : (last or self.last) - self.start]
        self.start = start


def window_of(report: Mapping[str, Any], ends: Sequence[float], start: int, last: int) -> Window:
    """All steps on the clock, with what a thinned validation left out added back."""
    epochs = report["epochs"]
    skipped = {int(step): seconds for step, seconds in epochs["skipped"].items()}
    steps = range(start + 1, last + 1)
    seconds = np.diff(ends[start : last + 1]) + [skipped.get(step, 0) for step in steps]
    is_first = np.isin(steps, epochs["first_steps"])
    if is_first.all():
        return Window(start, seconds, [])
    others = seconds[~is_first]
    usual = others[slow_start(np.ones(len(others)), others) :].mean()
    epoch_ends = (seconds[is_first] - usual).tolist()
    has_left_in_an_end = report["left"] and epochs["is_over"] and last == len(ends) - 1
    if has_left_in_an_end and (report["was_stopped"] or not epoch_ends):
        epoch_ends = [report["left"] + report["to_unix"] - ends[last] + skipped.get(last + 1, 0)]
    return Window(start, np.where(is_first, usual, seconds), epoch_ends)


def settle(window: Window, rounds: Sequence[int]) -> None:
    """Keep whole rounds, or else leave out a slow start. `rounds` has the first step of each."""
    if 1 < len(rounds) < len(window.seconds) and not window.epoch_ends:
        window.cut(rounds[0], rounds[-1])
        window.round_steps = round(len(window.seconds) / (len(rounds) - 1))
        return
    window.cut(window.start + slow_start(np.ones(len(window.seconds)), window.seconds))
    if period := period_of_pauses(window.seconds):
        window.cut(window.start + len(window.seconds) % period)
        window.round_steps = period


def period_of_pauses(seconds: np.ndarray) -> int | None:
    """The steps from one long pause to the next, if they come like clockwork."""
    extra = extra_seconds(np.ones(len(seconds)), seconds)
    places = np.flatnonzero(extra > extra.max() / 4).tolist()
    gaps = {later - earlier for earlier, later in pairwise(places)}
    if len(gaps) != 1 or extra.sum() < PAUSED_SHARE * seconds.sum():
        return None
    period: int = gaps.pop()
    return period if places[0] < period and len(seconds) - places[-1] <= period else None


def epoch_of(report: Mapping[str, Any], window: Window) -> Epoch | None:
    """None if no loader with a length fed the training."""
    seen = report["epochs"]
    if not seen["steps"]:
        return None
    epoch = Epoch(seen["steps"], seen["batches"], is_thinned=seen["is_thinned"])
    if window.epoch_ends:
        epoch.end_seconds = round(max(0, float(np.mean(window.epoch_ends))), 6)
    if report["was_stopped"] and report["left"]:
        epoch.uncertainty = "long end"
    elif seen["has_several_lengths"] and epoch.is_thinned:
        epoch.uncertainty = "several loaders"
    elif ends := window.epoch_ends:
        whole = epoch.steps * window.seconds.mean() + np.mean(ends)
        skipped = sum(s for step, s in seen["skipped"].items() if int(step) > window.start)
        if seen["has_cut"] and skipped / len(ends) > UNSURE_SHARE * whole:
            epoch.uncertainty = "short validation"
        elif np.ptp(ends) / len(ends) > UNSURE_SHARE * whole:
            epoch.uncertainty = "uneven ends"
    return epoch
