"""Draw the figures that are out of date."""

from pathlib import Path

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.figures import draw_figures


def figures(scratch: Scratch, log: str, cores: str) -> None:
    draw_figures(scratch.work(), Path(log), int(cores))


if __name__ == "__main__":
    run_stage(figures)
