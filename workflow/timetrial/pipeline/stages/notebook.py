"""Run one of the user's further notebooks, and add its figures to the report."""

import logging
from pathlib import Path

from timetrial.common.messages import say
from timetrial.pipeline.drawn import copies, keep, restore, saved_files
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.pipeline.stages.report import report
from timetrial.publish.notebooks import kernel_for, run_notebook


def notebook(scratch: Scratch, log_file: str, name: str) -> None:
    study = (work := scratch.work()).study
    restore(work)
    say(f"Notebook: {name}")
    with Path(log_file).open("a") as log:
        logging.basicConfig(filename=log_file)
        with saved_files(study) as saved, kernel_for(study.results, log) as kernel:
            run_notebook(kernel, study.notebooks[name], name, study.results)
    keep(study, copies(study, name, study.notebooks[name]), saved)
    report(scratch)


if __name__ == "__main__":
    run_stage(notebook)
