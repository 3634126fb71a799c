"""What a model is built for."""

from pathlib import Path
from typing import NamedTuple

from timetrial.study.catalog import task_constant
from timetrial.study.workload import Size, Workload

STRIDE = 32  # most backbones halve the image five times


class Shape(NamedTuple):
    classes: int
    size: Size
    weights: Path | None = None


def input_size(workload: Workload, typical: Size) -> Size:
    """The workload's `image_size`, or else the dataset's own, capped and rounded to the stride.

    A text is one row of tokens.
    """
    if workload.reads_text:
        return 1, workload.sequence_length
    if workload.image_size:
        return workload.image_size
    scale = min(1, int(task_constant(workload.task, "LONGEST_SIDE")) / max(typical))
    height, width = (max(1, round(side * scale / STRIDE)) * STRIDE for side in typical)
    return height, width
