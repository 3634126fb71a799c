"""The report: rebuilding the example's from its records, beside the first release."""

import shutil
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, header, row, span
from benchmarks.releases import FIRST, snakemake_seconds, unpacked
from timetrial.common.files import PROJECT

PAIRS = 3


def measure(bench: Bench) -> None:
    release = unpacked(FIRST, bench.folder)
    pairs = [[_seconds(each, bench.folder) for each in (release, PROJECT)] for _ in range(PAIRS)]
    ratios = [now / then for then, now in pairs]
    header("first release", "now", "now over first release: median (range)")
    seconds = (f"{median(each):.1f} s" for each in zip(*pairs, strict=True))
    row(*seconds, f"{median(ratios):.2f} ({span(ratios, 2)})")


def _seconds(project: Path, folder: Path) -> float:
    folder = folder / "rebuilt"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(project / "results/example/runs", folder / "results/example/runs")
    study = project / "config/example.yaml"
    return snakemake_seconds(project, folder, "--configfile", study, "--config", "measure=none")
