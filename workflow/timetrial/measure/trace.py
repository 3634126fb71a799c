"""What the timed loop leaves behind: kept on the device, and read when the clock has stopped."""

import math

import numpy as np
import torch

from timetrial.measure.clocks import Timeline
from timetrial.measure.team import Team
from timetrial.study.files import digest
from timetrial.study.record import Losses

FIRST_LOSSES = 50
CURVE_POINTS = 50


class Trace:
    def __init__(self, steps: int, team: Team) -> None:
        self.steps, self.team = steps, team
        self.timeline = Timeline(team.device)
        self._losses = torch.zeros(steps, device=team.device)
        self._checksums = np.zeros(steps, np.int64)
        self._marked = {
            math.ceil(steps * (point + 1) / CURVE_POINTS) for point in range(CURVE_POINTS)
        }

    def start(self) -> None:
        self.timeline.mark()

    def add(self, step: int, loss: torch.Tensor, checksum: int) -> None:
        self._losses[step] = loss
        self._checksums[step] = checksum
        if step + 1 in self._marked:
            self.timeline.mark()

    def order_hash(self) -> str:
        """Of the samples that the ranks really trained on, step by step."""
        return digest(np.sum(self.team.gather(self._checksums), axis=0).tolist())

    def losses(self) -> Losses:
        losses = np.mean(self.team.gather(self._losses.cpu().numpy()), axis=0)
        marks = sorted(self._marked)
        return Losses(
            first=[_finite(loss) for loss in losses[:FIRST_LOSSES]],
            last=_finite(losses[-1]),
            curve_steps=marks,
            curve_seconds=[round(seconds, 4) for seconds in self.timeline.seconds()],
            curve_losses=[_finite(stretch.mean()) for stretch in np.split(losses, marks[:-1])],
        )


def _finite(loss: np.floating) -> float | None:
    return float(str(loss)) if np.isfinite(loss) else None  # str: float32's digits, and no more
