"""Training: `tuned` against the peers, in samples a second and as ratios."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import ours, peers
from benchmarks.bench import Bench, files_of, header, row
from benchmarks.peers import Options
from benchmarks.turns import gain, mean, race


def best_settings(bench: Bench) -> dict[str, Options]:
    """The peers' best is whichever of these turns out fastest for a model."""
    on_gpu = bench.device == "cuda"
    fused = Options(min(bench.cores - 1, 16) if on_gpu else 0, fused=True, gpu_switches=on_gpu)
    last = replace(fused, channels_last=True)
    variants = {"fused": fused, "fused, channels-last": last}
    if not on_gpu:
        variants["fused, a loader worker"] = replace(fused, workers=1)
    if bench.compile:
        variants["fused, compiled"] = replace(fused, channels_last=on_gpu, compile=True)
    return variants


def measure(bench: Bench) -> None:
    variants, recipes = best_settings(bench), {"tuned": None, "stock": None}
    if bench.compile:
        recipes["compiled"] = {"compile": True}
    header(
        *("model", *recipes, "peer's default"),
        *("tuned over default", "tuned over best", "the peer's best settings"),
    )
    over_default, over_best = [], []
    for name, workload in bench.workloads().items():
        entries = {}
        for recipe, settings in recipes.items():
            spec = bench.spec(ours.endless(workload), recipe=recipe, recipe_settings=settings)
            entries[recipe] = partial(ours.training, spec)
        for variant, options in ({"default": Options()} | variants).items():
            entries[variant] = partial(peers.training, spec, files_of(spec), options)
        seconds = race(entries, bench.rounds)
        best, tuned = min(variants, key=lambda variant: mean(seconds[variant])), seconds["tuned"]
        rates = [f"{workload.batch_size / mean(seconds[k]):,.1f}" for k in (*recipes, "default")]
        row(name, *rates, gain(seconds["default"], tuned), gain(seconds[best], tuned), best)
        over_default.append(seconds["default"] / tuned)
        over_best.append(seconds[best] / tuned)
    means = [gain(np.exp(np.log(ratios).mean(axis=0)), 1) for ratios in (over_default, over_best)]
    row("geometric mean", *[""] * (len(recipes) + 1), *means, "")
