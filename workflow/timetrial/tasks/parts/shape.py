"""What a model is built for."""

from pathlib import Path
from typing import NamedTuple

from timetrial.study.catalog import longest_side
from timetrial.study.settings import Size, Workload

STRIDE = 32  # most backbones halve the image five times


class Shape(NamedTuple):
    classes: int
    size: Size
    weights: Path | None = None


def input_size(workload: Workload, typical: Size) -> Size:
    """The workload's `image_size`, or else the dataset's own, capped and rounded to the stride."""
    if workload.image_size:
        return workload.image_size
    scale = min(1, longest_side(workload.task) / max(typical))
    height, width = (max(1, round(side * scale / STRIDE)) * STRIDE for side in typical)
    return height, width
