"""On a GPU: `tuned` against the peers' best, at the paper's sizes, and what compiling costs."""

import os
import tempfile
from dataclasses import replace
from functools import partial

from benchmarks import ours, peers
from benchmarks.bench import Bench, files_of, header, row
from benchmarks.turns import Entry, Train, gain, mean, race
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload

MODELS = {"resnet50": "resnet50", "vit": "vit_base_patch16_224"}
PAPERS = {"task": "classification", "dataset": "digits", "image_size": 224, "batch_size": 256}
MOST_WORKERS = 16
RECIPES = {
    "tuned": Recipe(compile=False),
    "tuned, graphed": Recipe(compile=False, cuda_graph=True),
    "tuned, compiled and graphed": Recipe(compile=True, cuda_graph=True),
}


def measure(bench: Bench) -> None:
    header("model", "loop", "images/s", "set-up", "over the eager peer", "over the compiled peer")
    for name in bench.models or MODELS:
        workload = ours.endless(Workload(model=MODELS.get(name, name), crop=0.08, **PAPERS))
        entries = {}
        for label, recipe in RECIPES.items():
            spec = bench.spec(workload, recipe="mine", recipe_settings=recipe)
            entries[label] = partial(ours.training, spec)
        best = peers.Options(min(bench.cores - 1, MOST_WORKERS), True, True, True, bf16=True)
        for label, options in (("peer", best), ("peer, compiled", replace(best, compile=True))):
            entries[label] = partial(peers.training, spec, files_of(spec), options)
        cold = {label: partial(with_a_cold_cache, bench, each) for label, each in entries.items()}
        set_up: dict[str, float] = {}
        seconds = race(cold, bench.rounds, set_up=set_up)
        for label, each in seconds.items():
            gains = [gain(seconds[peer], each) for peer in ("peer", "peer, compiled")]
            rate = workload.batch_size / mean(each)
            row(name, label, f"{rate:,.0f}", f"{set_up[label]:.0f} s", *gains)


def with_a_cold_cache(bench: Bench, entry: Entry) -> Train:
    folder = tempfile.mkdtemp(dir=bench.folder)
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TRITON_CACHE_DIR=folder)
    return entry()
