"""Made-up studies with every kind of result in them. None of this is a measurement."""

import numpy as np

import made_up
from timetrial.common.files import PROJECT
from timetrial.study.yaml_files import read_yaml

METRICS = {"classification": "top1", "detection": "map", "segmentation": "miou"}
AWKWARD = r"[A&B] 50% $x_1$ #2 {~^\} <b>|*é"


def fill(study, seed=0):
    """Three runs of each cell, but for one that is missing, one out of memory and one unlike."""
    random = np.random.RandomState(seed)
    for w, (name, workload) in enumerate(study.workloads.items()):
        base = 10 ** random.uniform(1.3, 3.5)
        for t, (target, hardware) in enumerate(study.targets.items()):
            for recipe in study.recipes if (w % 7, t) != (1, 1) else ():
                rate = base * hardware.ranks**0.8 * (1 + 0.3 * t) * (1 + (recipe == "tuned"))
                rate *= random.uniform(0.85, 1.15)
                for repeat in range(1, 6 if workload.quality_target else 4):
                    pace = rate * random.uniform(0.96, 1.04)
                    fields = _fields(workload, hardware, 1000 / pace, random)
                    fields["effective"]["precision"] = "fp16" if (w, t) == (3, 2) else "bf16"
                    if (w % 5, t) == (2, 2):
                        fields |= {"status": "oom", "samples": None}
                    made_up.record(study, name, target, pace, repeat, recipe, **fields)
                    if repeat < 3 and "reached" not in fields:
                        made_up.record(
                            study, name, target, pace, repeat, recipe, {"forecast": 0.1}, **fields
                        )
    return study


def _fields(workload, target, train, random):
    phases = ("input", "copy", "forward", "backward", "communication", "optimizer", "other")
    shares = random.dirichlet([8, 1, 20, 40, 0.01 + 3 * (target.ranks - 1), 5, 1])
    metric, steps = METRICS[workload.task], list(range(1, 21))
    fields = {
        "clocks": {
            "startup": 0.1 * train,
            "warmup": 0.1 * train,
            "evaluation": 0.1 * train,
            "total": 1.32 * train,
        },
        "phases": [dict(zip(phases, shares * train, strict=True))],
        "hardware": {"gpus": [f"NVIDIA {target.expect}"] * target.ranks},
        "effective": {
            "device": "cuda",
            "processes": target.ranks,
            "global_batch": workload.batch_size,
            "steps": 100,
        },
        "quality": {"metric": metric, "scores": {metric: 0.5}, "samples": 20},
        "probes": {
            **dict.fromkeys(
                ["compute_samples_per_second", "input_samples_per_second"], 1500 / train
            ),
            **{"forward_flops_per_sample": 8e9, "matmul_flops_per_second": 6e14},
        },
        "usage": {"joules": 400 * train, "energy_scope": "GPUs", "peak_device_bytes": 2**34},
        "losses": {
            "curve_steps": steps,
            "curve_seconds": [train * step / 20 for step in steps],
            "curve_losses": [4 / step**0.5 for step in steps],
        },
    }
    if workload.quality_target:
        looks = [
            {"step": n, "samples": 250 * n, "seconds": train * n / 4, "quality": 0.4 * n**0.5}
            for n in range(1, 5)
        ]
        fields |= {"reached": True, "evaluations": looks}
    return fields


def like_the_paper():
    settings = read_yaml(PROJECT / "config/paper.yaml")
    for price, target in enumerate(settings["targets"].values(), 2):
        target["price_per_hour"] = price
    settings["workloads"]["resnet50-cifar100"]["quality_target"] = 0.8
    made_up.save(
        "times.csv",
        f'system,benchmark,minutes,note\ngh200,vit-food101,1\n"=1+1 中","{AWKWARD}",2,"{AWKWARD}"',
    )
    labels = {"gh200": "GH200", "a100": "A100", "a100x4": "4 × A100", "resnet152-cifar100": AWKWARD}
    more = {"graphcore": True, "published": {"paper": {"path": "times.csv"}}, "currency": "€"}
    return fill(made_up.study(**settings, **more, show={"labels": labels}))


def of_size(workloads, targets, recipes=("tuned",)):
    tasks = [
        ("classification", "digits"),
        ("detection", "digit-boxes"),
        ("segmentation", "digit-masks"),
    ]
    work = {
        f"a_very_long_name_for_a_workload_that_goes_on_and_on_with_patch16_224-{n}": {
            "task": tasks[n % 3][0],
            "model": "m",
            "dataset": tasks[n % 3][1],
        }
        for n in range(workloads)
    }
    hardware = {
        f"a-long-name-for-a-machine-{n}": {
            "device": "cuda",
            "expect": f"G{n // 4}",
            "processes": 2 ** (n % 4),
        }
        for n in range(targets)
    }
    return fill(made_up.study(workloads=work, targets=hardware, recipes=list(recipes)))
