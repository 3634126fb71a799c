"""Name the code behind a command's wait for input and its pauses, from samples of its stack."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from timetrial.common.pauses import extra_seconds

MOST_CALLERS = 3


class Call(NamedTuple):
    name: str
    file: str | None  # None in a library
    first_line: int | None
    line: int | None

    @property
    def function(self) -> tuple[str | None, int | None]:
        return self.file, self.first_line

    def label(self, line: int | None) -> str:
        name = "the script" if self.name == "<module>" else f"{self.name}()"
        return f"{name} at {self.file}:{line}" if self.file else name


Step = list[tuple[list[Call], float]]  # the user's calls, outermost first, and their seconds


def callers_of(reports: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    """For `input` and `pauses`, the few places with the largest shares. Epochs' ends are pauses."""
    loading = [(Call(*call), seconds) for report in reports for call, seconds in report["input"]]
    longest: list[Any] = max((report["steps"] for report in reports), key=len, default=[])
    steps = [[([Call(*c) for c in calls], seconds) for calls, seconds in step] for step in longest]
    found = {
        "input": _largest((call.label(call.first_line), seconds) for call, seconds in loading),
        "pauses": _largest(_in_pauses(steps)),
    }
    return {phase: shares for phase, shares in found.items() if shares}


def _in_pauses(steps: list[Step]) -> Iterable[tuple[str, float]]:
    """The outermost function that ordinary steps do not call, or else the line that was slow."""
    if not steps:
        return
    seconds = [sum(each for _, each in step) for step in steps]
    is_pause = extra_seconds(np.ones(len(steps)), seconds) > 0
    ordinary = (steps[place] for place in np.flatnonzero(~is_pause))
    usual = {call.function for step in ordinary for calls, _ in step for call in calls}
    for place in np.flatnonzero(is_pause):
        for calls, time in steps[place]:
            rare = [call for call in calls if call.function not in usual and call.name[0] != "<"]
            if rare:
                yield rare[0].label(rare[0].first_line), time
            elif calls:
                yield calls[-1].label(calls[-1].line), time


def _largest(times: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for label, seconds in times:
        totals[label] += seconds
    largest = sorted(totals, key=totals.__getitem__, reverse=True)[:MOST_CALLERS]
    return {label: round(totals[label] / sum(totals.values()), 3) for label in largest}
