"""Write report.html."""

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.publishing import write_page


def report(scratch: Scratch) -> None:
    write_page(scratch.work())


if __name__ == "__main__":
    run_stage(report)
