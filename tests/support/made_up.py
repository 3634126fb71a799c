"""Made-up studies, records and datasets. None of this is a measurement."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from timetrial.common.files import PROJECT
from timetrial.common.machine import Machine
from timetrial.data.source import Source
from timetrial.records.format import Record
from timetrial.records.protocol import PROTOCOL, RULES
from timetrial.records.store import write_record
from timetrial.study.fields import validated
from timetrial.study.settings import Dataset, Study
from timetrial.study.spec import Spec

LAPTOP = Machine("Acme(R) Z9 CPU @ 3.00GHz", cores=4, arch="amd64")
SERVER = Machine("Acme Z9", cores=32, arch="amd64", gpus=("NVIDIA A100-SXM4-80GB",) * 4)

RESNET = {"task": "classification", "model": "resnet18", "dataset": "digits"}
TINY_VIT = {
    "task": "classification",
    "model": "vit_tiny_patch16_224",
    "model_args": {"patch_size": 8, "depth": 2, "embed_dim": 24},
    "dataset": "digits",
    "image_size": 16,
    "batch_size": 8,
    "steps": 20,
}
ONE_THREAD = {"device": "cpu", "threads": 1}
TWO_THREADS = {"device": "cpu", "threads": 2}
TWO_PROCESSES = {"device": "cpu", "threads": 1, "processes": 2}

# For `in_each_rank`: steps slow enough to be interrupted.
# The file `training` appears once the timed loop has begun.
SLOW_STEPS = """
from timetrial.measure import loop
def slowly(real, *arguments):
    open("training", "w").close()
    time.sleep(0.02)
    return real(*arguments)
wrap(loop, "learning_rate", slowly)
"""

WITH_WORKERS = {"base": "stock", "loader_workers": 1}  # a recipe with processes, as on a GPU
FP32 = {"recipe": "fp32", "recipe_settings": {"precision": "fp32"}}  # also on a CPU with AMX

_minutes = count()


def paper_targets():
    return yaml.safe_load((PROJECT / "config/paper.yaml").read_text(encoding="utf-8"))["targets"]


def study(**changes):
    settings = {
        "name": "made-up",
        "workloads": {"net": RESNET},
        "targets": {"slow": ONE_THREAD, "fast": TWO_THREADS},
    }
    return validated(Study, settings | changes)


def record(
    of, workload="net", target="slow", rate=100.0, repeat=1, recipe="tuned", purpose=None, **changes
):
    """A record that matches the study, saved in its folder."""
    work = of.workloads[workload].on(target)
    spec = Spec(
        workload_name=workload,
        workload=work,
        target_name=target,
        target=of.targets[target],
        recipe=recipe,
        recipe_settings=of.recipes.get(recipe),
        dataset=of.dataset(work.dataset),
        repeat=repeat,
        runs_dir=of.runs_dir,
        purpose=purpose or {},
    )
    seconds = 1000 / rate
    fields = {
        "protocol": PROTOCOL,
        "run_id": uuid.uuid4().hex[:12],
        "fingerprint": spec.fingerprint,
        "workload": workload,
        "target": target,
        "recipe": recipe,
        "repeat": repeat,
        "purpose": spec.purpose,
        "probes": {"untrained_output": [3.0, 4.0]},
        "status": "ok",
        "started": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=next(_minutes)),
        "samples": 1000,
        "clocks": {"train": seconds, "total": seconds + 10},
        "quality": {"metric": "top1", "scores": {"top1": 0.5}},
        "settings": spec.all_settings(),
        "effective": {
            "rules": RULES,
            **{"device": "cpu", "processes": 1, "threads": 1, "global_batch": 32},
            **{"precision": "fp32", "tf32_matmul": False, "tf32_cudnn": False},
        },
        "usage": {"cpu_share_of_others": 0, "suspended_seconds": 0},
        "dataset": {
            "layout": "class-folders",
            "annotation": getattr(work, "annotation", ""),
            "classes": 10,
            "splits": {"train": {"samples": 80}, "val": {"samples": 20}},
        },
        "hardware": {
            "cpu": "Z9",
            "cores": 4,
            "arch": "amd64",
            "memory_bytes": 2**33,
            "system": "X",
        },
        "libraries": {"torch": "0"},
        "hashes": {"data": "d", "order": "o", "code": "c"},
        "losses": {
            "first": [2.0, 1.0],
            "last": 1.0,
            "curve_steps": [1, 2],
            "curve_seconds": [seconds / 2, seconds],
            "curve_losses": [2.0, 1.0],
        },
    }
    for key, value in changes.items():
        fields[key] = fields.get(key, {}) | value if isinstance(value, dict) else value
    made = Record.model_validate(fields)
    write_record(made, spec.record_path(made.run_id))
    return made


def to_quality(of, target, repeat, seconds, samples=1000, reached=True, **changes):
    """A run on the way to a quality target, with two evaluations."""
    looks = [
        {"step": n, "samples": samples * n // 2, "seconds": seconds * n / 2, "quality": 0.4 * n}
        for n in (1, 2)
    ]
    fields = {
        "samples": samples,
        "reached": reached,
        "usage": {"peak_host_bytes": 2**30},
        "evaluations": looks,
        "clocks": {"train": 0.9 * seconds, "evaluation": 0.1 * seconds, "total": seconds + 10},
        "hashes": {"order": f"seed {repeat}"},
        "probes": {"untrained_output": [1.0, repeat]},
    }
    return record(of, "net", target, 100, repeat, **fields | changes)


def save(path, content):
    """An array as an image, a dict as JSON, or text."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(
            json.dumps(content) if isinstance(content, dict) else content, encoding="utf-8"
        )
    return path


def noise(seed, height=24, width=32):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3)).astype(np.uint8)


def class_folders(root, splits):
    """`splits` maps a folder name to the number of images in each of its classes."""
    seeds = count()
    for split, classes in splits.items():
        for name, images in classes.items():
            for number in range(images):
                save(Path(root, split, name, f"{name}{number}.png"), noise(next(seeds)))
    return Path(root).absolute()


def source(root, annotation, **options):
    dataset = Dataset(path=Path(root).absolute(), **options)
    return Source("mine", annotation, dataset, Path("data").absolute())


def scenes(annotation, samples=8):
    """Images of several sizes, each with white rectangles on black, as boxes or as masks.

    In the masks a rectangle is class 1, and a margin that grows with each image is ignored.
    """
    random = np.random.RandomState(0)
    for split in ("train", "val"):
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "white"}]}
        for number in range(samples):
            pixels, name = np.zeros((60 + 4 * number, 100 - 5 * number), np.uint8), f"{number}.png"
            coco["images"].append({"id": number, "file_name": f"images/{split}/{name}"})
            for place in range(1 + number % 2):
                left, top = 5 + 30 * place, int(random.randint(10, 25))
                pixels[top : top + 25, left : left + 20] = 255
                box = {"image_id": number, "category_id": 1, "bbox": [left, top, 20, 25]}
                coco["annotations"].append(box)
            save(f"scenes/images/{split}/{name}", pixels)
            if annotation == "masks":
                mask = pixels // 255
                mask[: 1 + number] = 9
                save(f"scenes/masks/{split}/{name}", mask)
        if annotation == "boxes":
            save(f"scenes/{split}.json", coco)
    return source("scenes", annotation, **({"ignore_label": 9} if annotation == "masks" else {}))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
