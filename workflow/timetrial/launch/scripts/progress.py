"""Time a program by the step numbers that it prints."""

import re
from contextlib import suppress

from timetrial.launch.scripts.timing import Timing


class ProgressClock:
    """Of the lines that arrive together, only the last is known to have been printed just then."""

    def __init__(
        self, pattern: str, warmup_steps: int, steps: int | None, seconds: float | None = None
    ) -> None:
        self._pattern, self._warmup_steps = re.compile(pattern), warmup_steps
        self._most_steps, self._most_seconds = steps, seconds
        self.done = 0  # steps, with the warm-up
        self.timing: Timing | None = None
        self._first: tuple[int, float] | None = None  # the first number, and its time
        self._number = self._stride = 0

    @property
    def is_finished(self) -> bool:
        return bool(self.timing and self.timing.was_stopped)

    @property
    def has_matched(self) -> bool:
        return self._first is not None

    def read(self, lines: list[str], now: float) -> None:
        before, was_matched = self.done, self.has_matched
        are_counted = [self._count(number, now) for number in self._numbers(lines)]
        if not self._first or self.is_finished:
            return
        if timing := self.timing:
            if not all(are_counted):  # that stretch is left out of both the steps and the clock
                timing.end, self.done = now, before
            elif self.done > before:
                timing.steps.append(self.done - before)
                timing.seconds.append(now - timing.end)
                timing.end = now
                timing.was_stopped = self._has_enough(timing)
        elif self.done >= self._warmup_steps and (self.done > before or not was_matched):
            self.timing = Timing(self._first[1], now, now, self.done, False, [], [])

    def _numbers(self, lines: list[str]) -> list[int]:
        numbers = []
        for found in filter(None, map(self._pattern.search, lines)):
            with suppress(ValueError):
                numbers.append(int(re.sub(r"[,_]", "", found[1] or "")))
        return numbers

    def _count(self, number: int, now: float) -> bool:
        """Add the steps up to this number. False if that many cannot be known."""
        if not self._first:
            self._first, self._number, self.done = (number, now), number, number
        elif number > self._number:
            self._stride = max(self._stride, number - self._number)
            self.done, self._number = self.done + number - self._number, number
        elif number < self._number and number <= max(self._first[0], self._number // 2):
            # A new epoch counts from the start. Any other lower number is from a slower process.
            self._number = number
            if self._stride > 1 or number != self._first[0] or number > 1:
                return False
            self.done += 1
        return True

    def _has_enough(self, timing: Timing) -> bool:
        is_long = self._most_seconds and timing.end - timing.start > self._most_seconds
        timed = self.done - timing.warmup_steps
        return bool(is_long or (self._most_steps and timed >= self._most_steps))
