"""Input alone, on one core: photographs to normalised 224 px batches, with crops and flips."""

from functools import partial
from pathlib import Path

import torch

from benchmarks import ours, peers
from benchmarks.bench import Bench, header, row, samples_folder
from benchmarks.turns import Train, gain, mean, race
from timetrial.study.settings import Workload
from timetrial.study.spec import Spec
from timetrial.tasks.parts.views import normalised

WORKLOAD = Workload(
    task="classification",
    model="test_resnet",  # it takes only the warm-up's steps
    dataset="photos",
    image_size=224,
    crop=0.08,
    steps=ours.STEPS,
)


def measure(bench: Bench) -> None:
    if not (samples := samples_folder()):
        return
    folder = _as_class_folders(samples / "imagenet_photos", bench.folder / "photos")
    entries = {}
    for recipe in ("tuned", "stock"):
        spec = bench.spec(WORKLOAD, threads=1, recipe=recipe, dataset={"path": folder})
        entries[recipe] = partial(our_input, spec)
    entries["timm's loader"] = partial(timm_input, folder / "train", bench.device)
    seconds = race(entries, bench.rounds)
    header("input", "images a second", "over timm's loader")
    for name, times in seconds.items():
        ratio = gain(seconds["timm's loader"], times) if name in ("tuned", "stock") else ""
        row(name, f"{WORKLOAD.batch_size / mean(times):,.0f}", ratio)


def our_input(spec: Spec) -> Train:
    run = ours.ready_run(spec)
    steps = run.steps(0, ours.STEPS)
    return peers.timed(steps, lambda batch: normalised(batch.content["images"]), run.team.device)


def timm_input(folder: Path, device: str) -> Train:
    torch.set_num_threads(1)
    options = peers.Options(workers=0, gpu_switches=device == "cuda")
    loader = peers.timm_loader(WORKLOAD, folder, torch.device(device), options)
    return peers.timed(loader, lambda *_: None, torch.device(device))


def _as_class_folders(photos: Path, folder: Path) -> Path:
    for number, photo in enumerate(sorted(photos.glob("*.JPEG"))):
        for split in ("train", "val"):
            link = folder / split / str(number % 2) / photo.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo)
    return folder
