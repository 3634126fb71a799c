"""Run the notebooks of the figures that are out of date."""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import IO

from timetrial.common.errors import InputError
from timetrial.common.files import shown
from timetrial.common.messages import say
from timetrial.pipeline.drawn import drawn_by, note_drawn, saved_images
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.contents import built_in_notebook, figure_files
from timetrial.publish.notebooks import forget, kernel_for, run_notebook
from timetrial.publish.themes import write_theme
from timetrial.study.settings import Study


def figures(scratch: Scratch, log_file: str, cores: str) -> None:
    """The built-in notebooks share a few kernels, since importing seaborn is slow."""
    work = scratch.work()
    study, sources = work.study, work.figures
    names = [name for name in sources if not _is_current(study, name, sources[name])]
    names = names or list(sources)  # Snakemake was told to force this job
    built_in = [name for name in names if name not in study.notebooks]
    waiting, numbers, saved = iter(built_in), count(1), dict[str, list[str]]()
    write_theme(study)

    def announce(name: str) -> None:
        say(f"Figure {next(numbers)} of {len(names)}: {name}")

    def draw_built_in(log: IO[str]) -> None:
        with kernel_for(study.results, log) as kernel:
            for name in waiting:
                announce(name)
                run_notebook(kernel, sources[name], name, study.results)
                forget(kernel)

    with Path(log_file).open("a") as log:
        logging.basicConfig(filename=log_file)
        with ThreadPoolExecutor(int(cores)) as pool:
            list(pool.map(draw_built_in, [log] * min(len(built_in), int(cores))))
        for name in (name for name in names if name in study.notebooks):
            announce(name)
            saved[name] = _draw_replacement(study, name, log)
    for name in names:  # only now, because Snakemake restores the old files if this job fails
        note_drawn(study, name, sources[name], saved.get(name, []))


def _is_current(study: Study, name: str, source: Path) -> bool:
    has_files = all(path.exists() for path in figure_files(study.results, name))
    return has_files and drawn_by(study, name, source) is not None


def _draw_replacement(study: Study, name: str, log: IO[str]) -> list[str]:
    source = study.notebooks[name]
    with saved_images(study) as saved, kernel_for(study.results, log) as kernel:
        run_notebook(kernel, source, name, study.results)
    wanted = {file.name for file in figure_files(study.results, name) if file.suffix != ".tex"}
    if wanted.isdisjoint(saved):
        say(f"  {shown(source)} saved no figure named {name}, so the built-in one is drawn.")
        with kernel_for(study.results, log) as kernel:
            run_notebook(kernel, built_in_notebook(name), f"{name}-built-in", study.results)
    elif missing := wanted - set(saved):
        raise InputError(
            f"{shown(source)} did not save {min(missing)}, so the report would show an old figure. "
            f'Save with figures.save_figure(results, "{name}", ...), which writes every format.'
        )
    return saved


if __name__ == "__main__":
    run_stage(figures)
