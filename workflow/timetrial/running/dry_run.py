"""What `snakemake -n` says: the runs to do, those that cannot be done here, and the downloads."""

from collections import Counter
from collections.abc import Mapping
from itertools import product
from pathlib import Path

from timetrial.common.messages import counted, listed, say
from timetrial.data.fetch.download import download_folder
from timetrial.data.fetch.models import WEIGHTS_MARKER
from timetrial.data.source import Source
from timetrial.running import console
from timetrial.running.inputs import originals_for
from timetrial.running.terminal import aligned
from timetrial.running.time_left import time_left
from timetrial.running.work import Work
from timetrial.study.datasets import named_datasets

MOST_NAMED = 12


def describe(work: Work, sources: Mapping[str, Source]) -> None:
    _describe_runs(work)
    console.unserved(work)
    _describe_downloads(work, sources)


def _describe_runs(work: Work) -> None:
    if not work.runs:
        say("No run to do here.")
        return
    study = work.study
    runs = Counter(spec.cell for spec in work.runs)
    in_order = product(study.workloads, study.targets or (), study.recipes)
    table = [[*cell, f"{runs[cell]:,}"] for cell in in_order if cell in runs]
    say(aligned(["Workload", "Target", "Recipe", "Runs"], table))
    total = f"{counted(len(work.runs), 'run')} to do"
    if left := time_left(work.runs, work.seconds):
        total += f" ({left})"
    if study.repeats == "auto":
        total += ". A pilot may add more"
    say(f"\n{total}.")


def _describe_downloads(work: Work, sources: Mapping[str, Source]) -> None:
    data_dir = work.study.data_dir.absolute()
    missing = [each for each in originals_for(work, sources) if not each.path.exists()]
    datasets = [each.name for each in missing if each.path == download_folder(each.name, data_dir)]
    sizes = {name: size for name in datasets if (size := _gigabytes_to_fetch(name, data_dir))}
    if sizes:
        parts = listed((f"{name} {size:,.2f}" for name, size in sizes.items()), MOST_NAMED)
        say(f"To download: {sum(sizes.values()):,.2f} GB of data ({parts}).")
    if weights := [each.name for each in missing if each.path.name == WEIGHTS_MARKER]:
        say(f"To download from Hugging Face: the weights of {listed(weights, MOST_NAMED)}.")


def _gigabytes_to_fetch(dataset: str, data_dir: Path) -> float:
    size = 0
    for mirrors in named_datasets()[dataset].archives:
        if not any((data_dir / "archives" / mirror.name).exists() for mirror in mirrors):
            size += mirrors[0].size
    return size / 1e9
