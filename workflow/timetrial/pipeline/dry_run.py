"""What `snakemake -n` says: the runs to do, those that cannot be done here, and the downloads."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

from timetrial.common.messages import counted, listed, say
from timetrial.data.fetch.download import weights_path
from timetrial.data.fetch.models import download_marker
from timetrial.data.source import Source
from timetrial.pipeline import console
from timetrial.pipeline.scratch import Work
from timetrial.pipeline.time_left import time_left
from timetrial.study.datasets import named_datasets
from timetrial.study.user_files import is_folder

MOST_NAMED = 12


def describe(work: Work, sources: Mapping[str, Source]) -> None:
    if cells := Counter(spec.cell for spec in work.runs):
        in_order = product(work.study.workloads, work.study.targets or (), work.study.recipes)
        table = [[*cell, f"{cells[cell]:,}"] for cell in in_order if cell in cells]
        say(console.aligned(["Workload", "Target", "Recipe", "Runs"], table))
        left = time_left(work.runs, work.seconds)
        more = " A pilot may add more." * (work.study.repeats == "auto")
        say(f"\n{counted(len(work.runs), 'run')} to do{f' ({left})' if left else ''}.{more}")
    else:
        say("No run to do here.")
    console.unserved(work)
    for line in _downloads(work, sources):
        say(line)


def _downloads(work: Work, sources: Mapping[str, Source]) -> Iterator[str]:
    study, sizes = work.study, {}
    for source in (sources[name] for name in work.needs_data):
        if not source.dataset.path and source.needs_download and not source.manifest():
            archives = named_datasets()[source.name].archives
            folder = study.data_dir / "archives"
            missing = (a[0] for a in archives if not any((folder / m.name).exists() for m in a))
            sizes[source.name] = sum(mirror.size for mirror in missing) / 1e9
    if sizes := {name: size for name, size in sizes.items() if size}:
        each = listed((f"{name} {size:,.2f}" for name, size in sizes.items()), MOST_NAMED)
        yield f"To download: {sum(sizes.values()):,.2f} GB of data ({each})."
    entries = [entry for name in work.needs_data for entry in study.built_in[name].entries]
    paths = {e.weights: weights_path(e.weights, study.data_dir) for e in entries if e.weights}
    for name in (e.model for e in entries if e.auto_model and e.pretrained):
        paths |= {} if is_folder(name) else {name: download_marker(name, study.data_dir, True)}
    if weights := [name for name, path in paths.items() if not path.exists()]:
        yield f"To download from Hugging Face: the weights of {listed(weights, MOST_NAMED)}."
