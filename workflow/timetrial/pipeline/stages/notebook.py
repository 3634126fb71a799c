"""Run one notebook on the tables."""

from contextlib import nullcontext
from os import getuid
from pathlib import Path
from tempfile import gettempdir

from timetrial.common.locks import exclusively
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.contents import FIGURES_BY_NOTEBOOK
from timetrial.publish.notebooks import run_notebook


def notebook(scratch: Scratch, name: str, source: str) -> None:
    results = scratch.outcome().study.results
    # Kernels that start side by side race for ports. The user's own notebooks run one at a time.
    lock = Path(gettempdir()) / f"timetrial-notebooks-{getuid()}.lock"
    with exclusively(lock) if name in FIGURES_BY_NOTEBOOK else nullcontext():
        run_notebook(Path(source), results / "notebooks" / f"{name}.ipynb", results)


if __name__ == "__main__":
    run_stage(notebook)
