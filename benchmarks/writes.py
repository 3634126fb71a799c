"""The protection of the user's files: its cost in a step, and in a run."""

import io
import os
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.bench import Bench, header, row
from timetrial.analysis.statistics import mean_ratio
from timetrial.launch.launcher import Launcher
from timetrial.launch.protection import methods
from timetrial.records.format import Record
from timetrial.records.store import read_record
from timetrial.study.spec import Spec

IMAGES = 20_000
LARGE_TREE = 1000, 1000  # folders, and files in each
WAYS = ("real", "overlay", "landlock")
# One pass over the files, in batches of 100. It only reads them, it also waits as for a GPU, or it
# trains on them.
SCRIPT = """
import glob, sys, time
files = sorted(glob.glob("images/*/*.jpg"))
if sys.argv[1] != "trains":
    for step in range(len(files) // 100):
        for file in files[100 * step : 100 * step + 100]:
            open(file, "rb").read()
        if sys.argv[1] == "waits":
            time.sleep(0.03)
        print("step", step + 1)
    sys.exit()
import torch, torchvision
from torch import nn
images = torchvision.datasets.ImageFolder("images", torchvision.transforms.ToTensor())
model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 100))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, (batch, labels) in enumerate(torch.utils.data.DataLoader(images, 100, shuffle=True)):
    nn.functional.cross_entropy(model(batch), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
    print("step", step + 1)
"""


def measure(bench: Bench) -> None:
    _pace(bench, bench.folder / "small-files")
    print()
    _seconds_added(bench, bench.folder / "large-tree")


def _pace(bench: Bench, folder: Path) -> None:
    picture = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(pixels).save(picture, "jpeg")
    _fill(folder / "images", 100, IMAGES // 100, picture.getvalue())
    (folder / "train.py").write_text(SCRIPT)
    header("the script", "µs a file with real writes", *(f"pace under {w}" for w in WAYS[1:]))
    for kind in ("trains", "waits", "reads"):
        speeds: dict[str, list[float]] = {way: [] for way in WAYS}
        for way in _turns(bench):
            record = _run(folder, way, f"{sys.executable} train.py {kind}", r"step (\d+)")
            speeds[way].append(record.speed)
        ratios = (mean_ratio([(speeds[way], speeds["real"])]) for way in WAYS[1:])
        cells = (f"{each.value:.3f} ({each.low:.3f}–{each.high:.3f})" for each in ratios)
        row(kind, f"{1e4 / median(speeds['real']):.1f}", *cells)


def _seconds_added(bench: Bench, folder: Path) -> None:
    _fill(folder, *LARGE_TREE, b"")
    seconds: dict[str, list[float]] = {way: [] for way in WAYS}
    for way in _turns(bench):
        start = time.monotonic()
        _run(folder, way, "touch checkpoint")
        seconds[way].append(time.monotonic() - start)
    header("a run among a million files", *(f"added by {way}" for way in WAYS[1:]))
    real = median(seconds["real"])
    row(f"{real:.2f} s", *(f"{median(seconds[way]) - real:.2f} s" for way in WAYS[1:]))


def _turns(bench: Bench) -> list[str]:
    return [WAYS[(turn + place) % 3] for turn in range(bench.rounds) for place in range(3)]


def _fill(folder: Path, folders: int, files: int, content: bytes) -> None:
    for number in range(folders):
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        for name in range(files):
            (folder / str(number) / f"{name}.jpg").write_bytes(content)
    os.sync()


def _run(folder: Path, way: str, command: str, progress: str | None = None) -> Record:
    writes = "real" if way == "real" else "private"
    spec = {
        "workload_name": "writes",
        "workload": {"command": command, "folder": folder, "progress": progress, "writes": writes},
        "target_name": "here",
        "target": {"device": "cpu", "threads": 1},
        "runs_dir": folder.parent / "runs",
    }
    methods.method_for.cache_clear()  # since each of a study's runs looks for its method
    with _only(way), Path(os.devnull).open("w") as log:
        return read_record(Launcher(Spec.model_validate(spec), log).launch())


def _only(way: str) -> AbstractContextManager[object]:
    """Landlock is otherwise used only where there can be no overlay."""
    return patch.object(methods, "METHODS", ["landlock"]) if way == "landlock" else nullcontext()
