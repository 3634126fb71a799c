"""MLPerf's rule for a time to train: drop the fastest and the slowest run, and take the mean.

Source: mlcommons/training_policies, training_rules.adoc, "Benchmark Results".
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from timetrial.common.messages import counted

MISSED = math.inf  # the time of a run that did not reach the target


class Score(NamedTuple):
    kept: list[int]  # which runs count; none where there is no score
    note: str = ""

    def mean(self, values: Sequence[float]) -> float | None:
        return math.fsum(values[run] for run in self.kept) / len(self.kept) if self.kept else None


def score(times: Sequence[float], needed: int, dropped: int = 1) -> Score:
    misses = sum(time == MISSED for time in times)
    if misses > dropped:
        note = f"no score: {misses} of {len(times)} runs missed the target, and {dropped} may"
        return Score([], note)
    if len(times) < needed:
        return Score([], f"no score: {counted(len(times), 'run')}, and it needs {needed}")
    ranked = sorted(range(len(times)), key=times.__getitem__)
    note = f"{counted(misses, 'run')} missed the target, and counted as the slowest"
    return Score(ranked[dropped:-dropped], note if misses else "")
