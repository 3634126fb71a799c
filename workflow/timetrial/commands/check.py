"""`timetrial check`: Snakemake with the goal `check`, which pipeline/trials.py then plans."""

import os
import sys
from pathlib import Path

from timetrial.common.files import PROJECT
from timetrial.pipeline.console import study_arguments


def check(names: list[str], files: list[Path], settings: list[str], profile: Path | None) -> None:
    settings = [*settings, f"measure={','.join(names)}"] if names else settings
    where = f"--workflow-profile={profile}" if profile else "--cores=all"
    words = ["-m", "snakemake", "check", f"--snakefile={PROJECT / 'Snakefile'}", where]
    os.execv(sys.executable, [sys.executable, *words, *study_arguments(files, settings)])
