"""Made-up studies of the shapes that people run. None of this is a measurement."""

from itertools import product

import large_studies
import made_up
from made_up import ONE_THREAD, RESNET, TWO_PROCESSES

SCRIPT = {"command": "python train.py", "steps": 100}
LORA = {
    "task": "causal-lm",
    "model": "Qwen/Qwen2.5-0.5B",
    "dataset": "alpaca",
    "lora": {"rank": 16},
}
NOISE = (1, 1.02, 0.97)


def script_run(study, workload, target, rate, recipe="tuned", **changes):
    """A script that was stopped after 100 steps, which took less than its start-up."""
    train = 1000 / rate
    fields = {
        "script": {"timed_by": "optimizer", "was_stopped": True, "samples_from": "loader"},
        "dataset": None,
        "quality": {"metric": "", "scores": {}},
        "clocks": {"startup": 30, "warmup": 1, "total": train + 31.5},
        "effective": {"steps": 100, "global_batch": 10, "warmup_steps": 10},
        "phases": [{"input": 0.2 * train, "pauses": 0}],
        "usage": {"peak_host_bytes": 2**30},
    }
    return made_up.record(study, workload, target, rate, recipe=recipe, **fields | changes)


def loop_run(study, workload, target, rate, recipe="tuned", **changes):
    """50 steps of timetrial's own loop, with a copy that takes next to no time."""
    train = 1000 / rate
    shares = {"input": 0.1, "copy": 3e-7, "forward": 0.3, "backward": 0.5, "optimizer": 0.09}
    phases = {"communication": 0, "other": 0.01} | shares
    ranks = study.targets[target].ranks
    fields = {
        "clocks": {"startup": 30, "warmup": 1, "evaluation": 2, "total": train + 33.5},
        "effective": {"steps": 50, "global_batch": 20, "warmup_steps": 2, "processes": ranks},
        "phases": [{phase: share * train for phase, share in phases.items()}],
        "usage": {"peak_host_bytes": 2**31},
    }
    fields["effective"] |= changes.pop("effective", {})
    return made_up.record(study, workload, target, rate, recipe=recipe, **fields | changes)


def one_script():
    targets = {"my-laptop": ONE_THREAD | {"price_per_hour": 2}}
    study = made_up.study(workloads={"train": SCRIPT}, targets=targets)
    for noise in NOISE:
        script_run(study, "train", "my-laptop", 432.1 * noise, hardware={"lock_failed": True})
    return study


def whole_command():
    study = made_up.study(workloads={"job": {"command": "./job"}}, targets={"here": ONE_THREAD})
    script = {"timed_by": "whole", "why_whole": "it did not import torch. Add 'progress'"}
    for noise in NOISE:
        clocks = {"train": None, "total": 20 * noise}
        script_run(study, "job", "here", 1, script=script, samples=None, clocks=clocks, phases=[])
    return study


def two_recipes():
    targets = {"here": ONE_THREAD}
    study = made_up.study(workloads={"chat": LORA}, targets=targets, recipes=["stock", "tuned"])
    for (recipe, rate), noise in product({"stock": 100, "tuned": 103}.items(), (1, 1.15, 0.9)):
        quality = {"metric": "perplexity", "scores": {"perplexity": 31.4}}
        loop_run(study, "chat", "here", rate * noise, recipe, quality=quality)
    return study


def sweep():
    workloads = {"net": RESNET | {"sweep": {"batch_size": [16, 32, 64]}}}
    study = made_up.study(workloads=workloads, targets={"here": ONE_THREAD})
    for (point, rate), noise in product(zip(study.workloads, (300, 415, 422), strict=True), NOISE):
        batch = {"global_batch": study.workloads[point].batch_size}
        loop_run(study, point, "here", rate * noise, effective=batch)
    return study


def one_repeat():
    gpu = {"device": "cuda"}
    targets = {"cpu": ONE_THREAD, "cpu2": TWO_PROCESSES, "gpu": gpu, "gpu2": gpu | {"processes": 2}}
    study = made_up.study(targets=targets, repeats=1)
    for target, rate in {"cpu": 20, "cpu2": 36, "gpu": 500, "gpu2": 900}.items():
        gpus = ["NVIDIA A100"] * study.targets[target].gpus
        effective = {"device": "cuda" if gpus else "cpu"}
        loop_run(study, "net", target, rate, hardware={"gpus": gpus}, effective=effective)
    return study


SHAPES = {
    "one script": one_script,
    "whole command": whole_command,
    "two recipes": two_recipes,
    "sweep": sweep,
    "one repeat": one_repeat,
    "paper": large_studies.like_the_paper,
}
