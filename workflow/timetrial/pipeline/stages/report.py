"""Write report.html, and its summary for the terminal."""

from timetrial.common.files import write_atomically
from timetrial.pipeline.drawn import users_files
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.pipeline.terminal_tables import summary
from timetrial.publish.report import write_report


def report(scratch: Scratch) -> None:
    work = scratch.work()
    write_report(work.study, scratch.outcome().caveats, work.figures, users_files(work.study))
    write_atomically(scratch.summary_file, summary(work.study.results))


if __name__ == "__main__":
    run_stage(report)
