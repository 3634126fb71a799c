"""The clocks and samples of a command, from the moments at which its steps ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mode, multimode
from typing import Any, Self

import numpy as np

PAUSE_FACTOR, SHORTEST_PAUSE = 5, 0.1  # times a usual step, and seconds
FED_SHARE = 0.4  # of the steps; a loader that serves fewer is not the one that training reads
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
    samples: list[int] = field(default_factory=list)  # from a DataLoader

    @classmethod
    def from_hook(cls, report: dict[str, Any], warmup_steps: int) -> Self | None:
        """None if the script ended within its warm-up."""
        ends, counts, to_unix = report["ends"], report["batch_counts"], report["to_unix"]
        if not (seconds := np.diff(ends[warmup_steps:]).tolist()):
            return None
        moments = ends[0] + to_unix, ends[warmup_steps] + to_unix, ends[-1] + to_unix
        timing = cls(*moments, warmup_steps, report["was_stopped"], [1] * len(seconds), seconds)
        if np.count_nonzero(counts) >= FED_SHARE * len(counts):
            timing.waits = report["waits"][warmup_steps:]
            if all(report["batch_sizes"]):
                timing.samples = samples_by_step(report["batch_sizes"], counts)[warmup_steps:]
        return timing

    @property
    def usual_samples(self) -> int | None:
        return mode(filter(None, self.samples)) if any(self.samples) else None

    def pauses(self) -> list[float]:
        """The extra seconds of each stretch that took far longer than usual, apart from input."""
        busy = np.subtract(self.seconds, self.waits or 0)
        usual = np.median(busy / self.steps) * np.array(self.steps)
        extra = busy - usual
        return extra[(busy > PAUSE_FACTOR * usual) & (extra > SHORTEST_PAUSE)].tolist()

    def phases(self) -> dict[str, float]:
        waiting = {"input": round(sum(self.waits), 6)} if self.waits else {}
        return waiting | {"pauses": round(sum(self.pauses()), 6)}

    def curve(self) -> tuple[list[int], list[float]]:
        """The steps done and the seconds spent, at evenly spaced points."""
        points = np.unique(np.linspace(0, len(self.steps) - 1, CURVE_POINTS).round().astype(int))
        seconds = np.cumsum(self.seconds)[points].round(4)
        return np.cumsum(self.steps)[points].tolist(), seconds.tolist()


def samples_by_step(sizes: Sequence[int], counts: Sequence[int]) -> list[int]:
    """Give each batch to the step that trained on it. Trainer fetches batches ahead of that."""
    usual = min(multimode(filter(None, counts)))
    lead = max(0, next(filter(None, counts)) - usual)
    samples, used, fetched = [], 0, 0
    for count in counts:
        fetched += count
        end = max(min(used + usual, fetched), fetched - lead)
        samples.append(sum(sizes[used:end]))
        used = end
    return samples
