"""Write report.html."""

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.report import write_report


def report(scratch: Scratch) -> None:
    outcome = scratch.outcome()
    write_report(outcome.study, outcome.caveats)


if __name__ == "__main__":
    run_stage(report)
