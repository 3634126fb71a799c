"""When a finished run reached each of its steps, had it never been stopped and resumed."""

from bisect import bisect_left
from pathlib import Path
from typing import Self

import numpy as np

from timetrial.common.errors import InputError

DAY = 86_400
MOST_POINTS = 20_000  # beyond these, every other one is dropped
SHORTEST_STOP = 1800  # seconds without a line, which are then taken for the time between two jobs
STOP_FACTOR = 20  # times the usual gap
MOST_STOPS = 3  # gaps that are more frequent, or regular, are the job's own


class Timeline:
    """A step's last line counts. The stretch across a resume is taken at the run's usual pace."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps: list[int] = []
        self.seconds: list[float] = []
        self.is_dated = False
        self.span = (0.0, 0.0)  # the first and the latest time on the log's own clock
        self.resumes = 0
        self.long_gaps = 0  # those resumes of which a gap is the only sign
        self._stride = 0  # the steps between the last two lines
        self._spacing = 0  # the fewest steps between two points that are kept
        self._lines_since_resume = 0

    @property
    def latest(self) -> int | None:
        return self.steps[-1] if self.steps else None

    def add(self, step: int, clock: float, is_said_again: bool = False) -> None:
        """`is_said_again` if the line before was just like this one."""
        if not self.steps:
            self.span = clock, clock
            self._append(step, clock)
            return
        passed = clock - self.span[1]
        stretch = self._stride * self._pace()
        is_the_line_before = step < self.steps[-1] and step == self.steps[-1] - self._stride
        if is_the_line_before and (not stretch or -1.5 * stretch <= passed < stretch):
            return  # a slower process has printed it
        is_done_again = is_said_again and 0 < stretch <= passed
        has_clock_fallen = passed < (0 if step > self.steps[-1] else -stretch / 2)
        if step < self.steps[-1] or has_clock_fallen or is_done_again:
            self.resume(step, clock)
            return
        self.span = self.span[0], clock
        self._lines_since_resume += 1
        self._append(step, self.seconds[-1] + passed)

    def add_pace(self, step: int, seconds: float) -> None:
        """The time of one step stands for every step since the line before."""
        new_steps = step - self.steps[-1] if self.steps else 0
        self.add(step, self.span[1] + new_steps * seconds)

    def past_midnight(self, step: int, clock: float) -> float:
        """A time of day that fell is tomorrow's only if that fits the pace. Else it restarted."""
        if not self.steps or clock >= DAY:
            return clock
        latest = self.span[1]
        later = clock + DAY * max(0, round((latest - clock) / DAY))
        expected = (step - self.steps[-1]) * self._pace()
        return (
            later if later - latest <= max(3 * expected, 600 if self._pace() else 3600) else clock
        )

    def resume(self, step: int, clock: float) -> None:
        """Go on from this line, in a new job. It repeats the steps since its checkpoint."""
        if step < self.steps[-1] and step < self.steps[0] + self._stride:
            raise InputError(
                f"the step falls from {self.steps[-1]:,} to {step:,}. If it starts again in each "
                "epoch, name a group 'epoch'. If the file holds two runs, divide it."
            )
        is_again_at_once = self.resumes and not self._lines_since_resume
        if clock < self.span[1] and (len(self.steps) < 2 or is_again_at_once):
            raise InputError(
                "the time runs backwards. If it is that of one step, name the group "
                "step_seconds or step_milliseconds."
            )
        seconds = self.seconds[-1] + (step - self.steps[-1]) * self._pace()
        if step <= self.steps[-1]:
            seconds = float(np.interp(step, self.steps, self.seconds))
            kept = bisect_left(self.steps, step)
            del self.steps[kept:], self.seconds[kept:]
        self.resumes += 1
        self._lines_since_resume = 0
        self.span = self.span[0], clock
        self._append(step, seconds)

    def finished(self) -> Self:
        """Take out the rare, long gaps of a resume that repeated no line and kept its clock."""
        if len(self.steps) > MOST_STOPS * 2:
            gaps = np.diff(self.seconds)
            usual = np.median(gaps / np.diff(self.steps)) * np.diff(self.steps)
            is_stop = (gaps > SHORTEST_STOP) & (gaps > STOP_FACTOR * usual)
            spacings = np.diff([0, *np.array(self.steps[:-1])[is_stop]])
            are_regular = len(spacings) > 1 and np.ptp(spacings) <= 2 * self._stride
            if 0 < is_stop.sum() <= MOST_STOPS and not are_regular:
                self.long_gaps = int(is_stop.sum())
                self.resumes += self.long_gaps
                self.seconds = np.cumsum(
                    [self.seconds[0], *np.where(is_stop, usual, gaps)]
                ).tolist()
        return self

    def _pace(self) -> float:
        if len(self.steps) < 2:
            return 0
        return (self.seconds[-1] - self.seconds[0]) / (self.steps[-1] - self.steps[0])

    def _append(self, step: int, seconds: float) -> None:
        if self.steps and step > self.steps[-1]:
            self._stride = step - self.steps[-1]
        is_too_near = len(self.steps) > 1 and self.steps[-1] - self.steps[-2] < self._spacing
        if self.steps and (step == self.steps[-1] or is_too_near):
            del self.steps[-1], self.seconds[-1]
        self.steps.append(step)
        self.seconds.append(seconds)
        if len(self.steps) > MOST_POINTS:
            del self.steps[1:-1:2], self.seconds[1:-1:2]
            self._spacing = (step - self.steps[0]) // len(self.steps)
