"""A release beside this checkout, so that both are timed in one run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.bench import seconds_of
from timetrial.common.files import PROJECT

FIRST = "2215569f8c955a18d881f0405c872e3487ae9da5"
LATEST = "52a7a4c"


def unpacked(release: str, folder: Path) -> Path:
    """The release's files. Both it and this checkout then have their bytecode."""
    packed = folder / f"{release}.tar"
    project = folder / release
    subprocess.run(["git", "archive", "-o", packed, release], cwd=PROJECT, check=True)
    shutil.unpack_archive(packed, project)
    for each in (project, PROJECT):
        subprocess.run([sys.executable, "-m", "compileall", "-q", each / "workflow"], check=True)
    return project


def snakemake_seconds(project: Path, folder: Path, *words: str | Path) -> float:
    command = [sys.executable, "-m", "snakemake", "-s", project / "Snakefile", "--cores=all"]
    variables = {name: value for name, value in os.environ.items() if name != "TIMETRIAL_SAMPLES"}
    variables["PYTHONPATH"] = str(project / "workflow")
    return seconds_of([*command, *words], folder, variables)
