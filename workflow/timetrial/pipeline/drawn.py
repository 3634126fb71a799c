"""What each notebook has drawn, and from which tables, so that only outdated ones run again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from timetrial.common.files import digest, sha256_of, write_atomically
from timetrial.pipeline.scratch import Scratch
from timetrial.study.settings import Study

IMAGES = (".svg", ".png", ".jpg", ".pdf")


def drawn_by(study: Study, name: str, source: Path) -> list[str] | None:
    """The files that the notebook saved. None if it has not run on these tables as it now is."""
    with suppress(OSError, ValueError):
        stamp, files = json.loads(_note(study, name).read_bytes())
        return files if stamp == _stamp(study, source) else None
    return None


def note_drawn(study: Study, name: str, source: Path, files: list[str]) -> None:
    write_atomically(_note(study, name), json.dumps([_stamp(study, source), files]))


def further_figures(study: Study) -> list[str]:
    """The files that the user's notebooks have saved from the current tables."""
    drawn = (drawn_by(study, name, path) or () for name, path in study.notebooks.items())
    return [file for files in drawn for file in files]


@contextmanager
def saved_images(study: Study) -> Iterator[list[str]]:
    """A list that afterwards holds the names of the images that were saved in figures/."""

    def times() -> dict[str, int]:
        paths = (study.results / "figures").glob("*")
        return {path.name: path.stat().st_mtime_ns for path in paths if path.suffix in IMAGES}

    before, saved = times(), list[str]()
    yield saved
    saved += sorted(name for name, time in times().items() if before.get(name) != time)


def _note(study: Study, name: str) -> Path:
    return Scratch.root(study.name) / "drawn" / f"{name}.json"


def _stamp(study: Study, source: Path) -> str:
    return digest([(study.results / "tables" / "labels.csv").stat().st_mtime_ns, sha256_of(source)])
