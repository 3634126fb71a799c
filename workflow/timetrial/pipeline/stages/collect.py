"""Note what the report is built from."""

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.publishing import review


def collect(scratch: Scratch) -> None:
    review(scratch.work())


if __name__ == "__main__":
    run_stage(collect)
