"""`timetrial notebook`: copy a figure's notebook, and make the study use the copy."""

import os
from pathlib import Path

from timetrial.common.errors import InputError, require_choice
from timetrial.common.files import PACKAGE, shown, write_atomically
from timetrial.publish.contents import FIGURES, built_in_notebook
from timetrial.study.settings import Study


def copy_notebook(name: str, study: Study, file: Path) -> str:
    """Put the copy beside the study file, and say how to use it."""
    text = built_in_notebook(require_choice(name, sorted(FIGURES), "figure")).read_text("utf-8")
    folder = Path() if file.absolute().is_relative_to(PACKAGE) else file.parent
    if (copy := folder / f"{name}.ipynb").exists():
        raise InputError(f"{shown(copy)} exists already. Edit it, or move it away first.")
    results = Path(os.path.relpath(study.results, folder)).as_posix()  # for Jupyter
    write_atomically(copy, text.replace("../results/default", results))
    return (
        f"Copied the notebook to {shown(copy)}. To make the study draw with it, add this to "
        f"{shown(file)}:\n\nnotebooks:\n  {name}: {copy.name}"
    )
