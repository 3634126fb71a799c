"""Run one of the user's further notebooks, and add its figures to the report."""

import os
from pathlib import Path

from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.figures import run_own_notebook
from timetrial.running.publishing import write_page


def notebook(scratch: Scratch, log: str, name: str) -> None:
    work = scratch.work()
    if run_own_notebook(work, name, Path(log)):
        page = work.study.results / "report.html"
        before = page.stat()
        write_page(work)
        os.utime(page, ns=(before.st_atime_ns, before.st_mtime_ns))  # or others would seem outdated


if __name__ == "__main__":
    run_stage(notebook)
