"""Time a program by the step numbers that it prints."""

import re
from contextlib import suppress
from copy import deepcopy
from statistics import fmean
from typing import NamedTuple

import numpy as np

from timetrial.common.messages import stated_total
from timetrial.common.pauses import slow_start
from timetrial.launch.scripts.timing import Timing
from timetrial.launch.scripts.window import UNSURE_SHARE, period_of_pauses
from timetrial.records.parts import Epoch


class FirstLine(NamedTuple):
    number: int
    time: float


class Restart(NamedTuple):
    """The stretch from an epoch's last line to the next one's first."""

    last_number: int
    first_number: int
    seconds: float


class ProgressClock:
    """Of the lines that arrive together, only the last is known to have been printed just then."""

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
        self._total: int | None = None  # as in `step 5/400`
        self._restarts: list[Restart] = []
        self._in_warmup: list[tuple[int, float]] = []  # the steps done at each line, and its time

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
        last_number = self._number
        was_matched = self.has_matched
        are_counted = [self._count(number, now) for number in self._numbers(lines)]
        if not self._first or self.is_finished:
            return
        if timing := self.timing:
            if not all(are_counted):  # that stretch is left out of both the steps and the clock
                self._restarts.append(Restart(last_number, self._number, now - timing.end))
                timing.end = now
                self.done = before
            elif self.done > before:
                timing.steps.append(self.done - before)
                timing.seconds.append(now - timing.end)
                timing.end = now
                timing.was_stopped = self._has_enough(timing)
        elif self.done > before or not was_matched:
            self._in_warmup.append((self.done, now))
            if self.done >= self._warmup_steps:
                self.timing = Timing(self._first.time, now, now, self.done, False, [], [])

    def settled(self) -> Timing | None:
        """The timing so far. If the program is stopped, it leaves out a slow start."""
        if not (self.timing and self.timing.steps):
            return None
        timing = deepcopy(self.timing)
        steps, seconds = np.diff(self._in_warmup, axis=0).T.tolist()
        if timing.was_stopped:
            left_out = slow_start(timing.steps, timing.seconds)
            are_even = len(set(timing.steps)) == 1
            if are_even and (period := period_of_pauses(np.array(timing.seconds[left_out:]))):
                timing.round_steps = period * timing.steps[0]
                left_out += (len(timing.steps) - left_out) % period
            steps += timing.steps[:left_out]
            seconds += timing.seconds[:left_out]
            timing.warmup_steps += sum(timing.steps[:left_out])
            timing.start += sum(timing.seconds[:left_out])
            del timing.steps[:left_out], timing.seconds[:left_out]
        pace = sum(timing.seconds) / sum(timing.steps)
        timing.slowest_warmup = max([0, *np.subtract(seconds, np.multiply(steps, pace))])
        timing.epoch = self._epoch(pace)
        return timing

    def _epoch(self, pace: float) -> Epoch | None:
        """Without a stated total, its length is known only to within the lines' spacing."""
        if not self._restarts:
            return Epoch(self._total) if self._total else None
        steps = max(self._total or 0, *(each.last_number for each in self._restarts))
        seconds = fmean(
            each.seconds - pace * (steps - each.last_number + each.first_number)
            for each in self._restarts
        )
        if self._total or self._stride <= UNSURE_SHARE * steps:
            return Epoch(steps, end_seconds=round(max(0, seconds), 6))
        is_long = seconds - pace * self._stride > UNSURE_SHARE * pace * steps
        return Epoch(steps, uncertainty="unseen end") if is_long else None

    def _numbers(self, lines: list[str]) -> list[int]:
        numbers = []
        for found in filter(None, map(self._pattern.search, lines)):
            with suppress(ValueError):
                numbers.append(int(re.sub(r"[,_]", "", found[1] or "")))
                self._total = stated_total(found.string[found.end(1) :])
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
