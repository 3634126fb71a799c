"""Training: `tuned` against the peers, in samples a second and as ratios."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import language, ours, peers
from benchmarks.bench import Bench, files_of, header, row
from benchmarks.peers import Options
from benchmarks.turns import Train, gain, mean, race
from timetrial.launch.launcher import Launcher
from timetrial.measure.device import DEVICES
from timetrial.records.parts import Probes
from timetrial.records.store import read_record
from timetrial.study.spec import Spec

RECIPES = ("tuned", "stock")


def best_settings(bench: Bench, has_images: bool) -> dict[str, Options]:
    """The peers' best is whichever of these turns out fastest for a model."""
    on_gpu = bench.device == "cuda"
    bf16 = DEVICES[bench.device](torch.device(bench.device)).has_bf16()
    name = "fused, bf16" if bf16 else "fused"
    workers = min(bench.cores - 1, 16) if on_gpu else 0
    fused = Options(workers, fused=True, gpu_switches=on_gpu, bf16=bf16)
    variants = {name: fused}
    if has_images:
        variants[f"{name}, channels-last"] = replace(fused, channels_last=True)
    if has_images and not on_gpu:
        variants[f"{name}, a loader worker"] = replace(fused, workers=1)
    if bench.compile:
        variants[f"{name}, compiled"] = replace(fused, channels_last=on_gpu, compile=True)
    return variants


def measure(bench: Bench) -> None:
    header(
        "model",
        *RECIPES,
        "peer's default",
        "tuned over default",
        "tuned over best",
        "the peer's best settings",
        "tuned over compiled",
    )
    ratios = {"image models": [], "all models": []}
    achieved = {}
    peaks = []
    for name, specs, peer in _contests(bench):
        work = specs["tuned"].work
        has_images = work.modality.has_pixels
        variants = {"default": Options()} | best_settings(bench, has_images)
        entries = {recipe: partial(ours.training, spec) for recipe, spec in specs.items()}
        entries |= {variant: partial(peer, options) for variant, options in variants.items()}
        seconds = race(entries, bench.rounds, 0 if has_images else language.STEPS_PER_TURN)
        best = min(variants, key=lambda variant: mean(seconds[variant]))
        tuned = seconds["tuned"]
        rates = [f"{work.batch_size / mean(seconds[k]):,.1f}" for k in (*RECIPES, "default")]
        compiled = [gain(seconds[key], tuned) for key in variants if variants[key].compile] or [""]
        gains = [gain(seconds[key], tuned) for key in ("default", best)]
        row(name, *rates, *gains, best, *compiled)
        probes = _probes(specs["tuned"], bench.rounds)
        flops = probes.forward_flops_per_sample + probes.backward_flops_per_sample
        achieved[name] = flops * work.batch_size / mean(tuned)
        peaks.append(probes.matmul_flops_per_second)
        for group in ratios if has_images else ["all models"]:
            ratios[group].append([seconds["default"] / tuned, seconds[best] / tuned])
    for group, of_models in ratios.items():
        means = [gain(of_rounds, 1) for of_rounds in np.exp(np.log(of_models).mean(axis=0))]
        row(f"geometric mean of {group}", *[""] * (len(RECIPES) + 1), *means, "", "")
    peak = max(peaks)  # a short probe can only fall short of it
    print()
    header("model", f"tuned's share of the peak of {peak / 1e9:,.0f} GFLOP/s")
    for name, rate in achieved.items():
        row(name, f"{rate / peak:.1%}")


def _probes(spec: Spec, steps: int) -> Probes:
    """A short run's probes give the model's FLOPs, and the peak rate of matrix products."""
    short = spec.model_copy(update={"workload": spec.work.model_copy(update={"steps": steps})})
    return read_record(Launcher(short, sys.stderr).launch()).probes


def _contests(bench: Bench) -> Iterator[tuple[str, dict[str, Spec], Callable[[Options], Train]]]:
    """Each workload's name, its spec under each recipe, and its peer."""

    def specs_of(workload: Any, **more: Any) -> dict[str, Spec]:
        return {name: bench.spec(ours.endless(workload), recipe=name, **more) for name in RECIPES}

    for name, workload in bench.workloads().items():
        specs = specs_of(workload)
        yield name, specs, partial(peers.training, specs["stock"], files_of(specs["stock"]))
    if not bench.models and (dataset := language.dataset()):
        for name, workload in language.WORKLOADS.items():
            specs = specs_of(workload, dataset=dataset)
            yield name, specs, partial(language.trainer, specs["stock"])
