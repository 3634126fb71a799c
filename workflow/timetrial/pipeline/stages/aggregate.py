"""Compute every table from the records."""

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.publishing import write_all_tables


def aggregate(scratch: Scratch) -> None:
    write_all_tables(scratch.work())


if __name__ == "__main__":
    run_stage(aggregate)
