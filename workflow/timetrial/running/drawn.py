"""A copy of what each notebook has drawn, so that only the outdated notebooks run again.

Snakemake deletes all figures before it draws any, and also if that fails.
"""

import filecmp
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from timetrial.common.files import atomic_folder, digest, sha256_of
from timetrial.running.work import Work, state_folder
from timetrial.study.settings import Study

KEPT = (".svg", ".png", ".jpg", ".pdf", ".tex")
EXECUTED = "executed.ipynb"


def copies(study: Study, name: str, source: Path) -> Path:
    """The folder that exists once this text of the notebook has run on these tables."""
    stamp = digest([(study.results / "tables/labels.csv").stat().st_mtime_ns, sha256_of(source)])
    return state_folder(study.name) / "drawn" / f"{name}-{stamp}"


def keep(study: Study, folder: Path, names: Iterable[str]) -> None:
    with atomic_folder(folder) as partial:
        for name in names:
            shutil.copyfile(study.results / "figures" / name, partial / name)


def restore(work: Work) -> None:
    """Remove what outdated notebooks drew, and put the current files in place, the user's last."""
    study = work.study
    figures = work.study.results / "figures"
    built_in = {name: path for name, path in work.figures.items() if name not in study.notebooks}
    sources = built_in | study.notebooks
    current = [copies(study, name, source) for name, source in sources.items()]
    for folder in set(state_folder(study.name).glob("drawn/[!.]*")) - set(current):
        for copy in folder.iterdir():
            if _is_in(figures, copy):
                (figures / copy.name).unlink()
        shutil.rmtree(folder)
    last_by_name = {copy.name: copy for folder in current for copy in _drawn(folder)}
    for copy in last_by_name.values():
        if not _is_in(figures, copy):
            shutil.copyfile(copy, figures / copy.name)


def users_files(study: Study) -> list[str]:
    """The names of the files that the user's notebooks have saved from the current tables."""
    folders = (copies(study, name, source) for name, source in study.notebooks.items())
    return [path.name for folder in folders for path in _drawn(folder)]


@contextmanager
def saved_files(study: Study) -> Iterator[list[str]]:
    """A list that afterwards holds the names of the files that were saved in figures/."""

    def times() -> dict[str, int]:
        paths = (study.results / "figures").glob("*")
        return {path.name: path.stat().st_mtime_ns for path in paths if path.suffix in KEPT}

    before = times()
    saved = list[str]()
    yield saved
    saved += (name for name, time in times().items() if before.get(name) != time)


def _drawn(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.suffix in KEPT)


def _is_in(figures: Path, copy: Path) -> bool:
    return (figures / copy.name).exists() and filecmp.cmp(figures / copy.name, copy, shallow=False)
