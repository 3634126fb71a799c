"""Run the notebooks that are out of date: those of the figures, and the user's further ones."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from timetrial.common.files import shown
from timetrial.common.messages import say
from timetrial.common.progress import progress_bar
from timetrial.publish.contents import MOST_KERNELS, built_in_notebook, figure_files
from timetrial.publish.notebooks import forget, kernel_for, run_notebook
from timetrial.publish.themes import write_theme
from timetrial.running.drawn import EXECUTED, copies, keep, restore, saved_files
from timetrial.running.work import Work
from timetrial.study.settings import Study


def draw_figures(work: Work, log_file: Path, cores: int) -> None:
    """The built-in notebooks share a few kernels, since importing seaborn is slow."""
    study = work.study
    sources = work.figures
    write_theme(study)
    restore(work)
    names = [name for name in sources if not copies(study, name, sources[name]).exists()]
    built_in = [name for name in names if name not in study.notebooks]
    waiting = iter(built_in)
    bar = progress_bar("Figures", len(names))

    def draw_built_in(log: IO[str]) -> None:
        with kernel_for(study.results, log) as kernel:
            for name in waiting:
                run_notebook(kernel, sources[name], name, study.results)
                keep(study, copies(study, name, sources[name]), _files(study, name))
                forget(kernel)
                bar.update()

    logging.basicConfig(filename=log_file)
    with log_file.open("a") as log, bar:
        with ThreadPoolExecutor(min(cores, MOST_KERNELS)) as pool:
            kernels = [
                pool.submit(draw_built_in, log) for _ in built_in[: min(cores, MOST_KERNELS)]
            ]
        for kernel in kernels:
            kernel.result()  # which raises that kernel's error
        for name in (name for name in names if name in study.notebooks):
            _draw_replacement(study, name, log)
            bar.update()
    restore(work)


def _files(study: Study, name: str) -> set[str]:
    return {file.name for file in figure_files(study.results, name)}


def _draw_replacement(study: Study, name: str, log: IO[str]) -> None:
    """The built-in notebook fills in for the files that the user's does not save."""
    source = study.notebooks[name]
    with saved_files(study) as saved, kernel_for(study.results, log) as kernel:
        run_notebook(kernel, source, name, study.results)
    if missing := _files(study, name) - set(saved):
        say(
            f"  {shown(source)} did not save {min(missing)}, so the built-in notebook draws what "
            f'is missing. figures.save_figure(results, "{name}", ...) saves every format.'
        )
        theirs = {file: (study.results / "figures" / file).read_bytes() for file in saved}
        with kernel_for(study.results, log) as kernel:
            run_notebook(kernel, built_in_notebook(name), f"{name}-built-in", study.results)
        for file, content in theirs.items():
            (study.results / "figures" / file).write_bytes(content)
    keep(study, copies(study, name, source), {*saved, *missing})


def run_own_notebook(work: Work, name: str, log_file: Path) -> bool:
    """Run one of the user's further notebooks. False if it had run on these tables already."""
    study = work.study
    kept = copies(study, name, study.notebooks[name])
    executed = study.results / "notebooks" / f"{name}.ipynb"
    if (kept / EXECUTED).exists():
        shutil.copyfile(kept / EXECUTED, executed)
        return False
    say(f"Notebook: {name}")
    restore(work)
    logging.basicConfig(filename=log_file)
    with (
        log_file.open("a") as log,
        saved_files(study) as saved,
        kernel_for(study.results, log) as kernel,
    ):
        run_notebook(kernel, study.notebooks[name], name, study.results)
    keep(study, kept, saved)
    shutil.copyfile(executed, kept / EXECUTED)
    return True
