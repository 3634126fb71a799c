"""What the timed loop leaves behind: kept on the device, and read when the clock has stopped."""

import math
from typing import Any

import numpy as np
import torch

from timetrial.measure.clocks import Timeline
from timetrial.measure.laps import laps_for
from timetrial.measure.team import Team
from timetrial.study.files import digest
from timetrial.study.record import Losses

FIRST_LOSSES = 50
CURVE_POINTS = 50


class Trace:
    """A run trains in stretches, with a checkpoint between one and the next."""

    def __init__(self, steps: int, team: Team) -> None:
        self.steps, self.team, self.laps = steps, team, laps_for(team.device)
        self.done = 0
        self.device_seconds = 0.0
        self._curve_seconds: list[float] = []
        self._losses = torch.zeros(steps, device=team.device)
        self._checksums = np.zeros(steps, np.int64)
        self._marked = {math.ceil(steps * (n + 1) / CURVE_POINTS) for n in range(CURVE_POINTS)}

    def start_stretch(self) -> None:
        self._timeline = Timeline(self.team.device)
        self._timeline.mark()
        self.laps.start()

    def add(self, loss: torch.Tensor, checksum: int) -> None:
        self._losses[self.done] = loss
        self._checksums[self.done] = checksum
        self.done += 1
        if self.done in self._marked:
            self._timeline.mark()

    def end_stretch(self) -> None:
        self.laps.stop()
        self._timeline.mark()

    def read_stretch(self) -> None:
        """Call it once the device has finished."""
        *marks, end = (self.device_seconds + seconds for seconds in self._timeline.seconds())
        self._curve_seconds += marks
        self.device_seconds = end
        self.laps.read()

    def state(self) -> list[Any]:
        steps = self._losses.cpu(), torch.from_numpy(self._checksums)
        return [self.done, self.device_seconds, self._curve_seconds, self.laps.seconds, *steps]

    def restore(self, state: list[Any]) -> None:
        *clocks, losses, checksums = state
        self.done, self.device_seconds, self._curve_seconds, self.laps.seconds = clocks
        self._losses, self._checksums = losses.to(self.team.device), checksums.numpy()

    def order_hash(self, steps: int | None = None) -> str:
        """Of the samples that the ranks really trained on, step by step."""
        return digest(np.sum(self.team.gather(self._checksums[:steps]), axis=0).tolist())

    def phases(self) -> list[dict[str, float]]:
        """For each rank. On `mps` the host's laps would say nothing about the GPU."""
        mine = {phase: round(seconds, 6) for phase, seconds in self.laps.seconds.items()}
        return [] if self.team.device.type == "mps" else self.team.gather(mine)

    def losses(self) -> Losses:
        losses = np.mean(self.team.gather(self._losses[: self.done].cpu().numpy()), axis=0)
        marks = sorted(mark for mark in self._marked if mark <= self.done)
        stretches = np.split(losses, marks)[:-1]
        return Losses(
            first=[_finite(loss) for loss in losses[:FIRST_LOSSES]],
            last=_finite(losses[-1]),
            curve_steps=marks,
            curve_seconds=[round(seconds, 4) for seconds in self._curve_seconds],
            curve_losses=[_finite(stretch.mean()) for stretch in stretches],
        )


def _finite(loss: np.floating) -> float | None:
    return float(str(loss)) if np.isfinite(loss) else None  # str: float32's digits, and no more
