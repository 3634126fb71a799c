"""`timetrial time` in empty folders, beside the latest release: the seconds outside its runs."""

import os
import sys
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, header, row, seconds_of
from benchmarks.releases import LATEST, unpacked
from timetrial.common.files import PROJECT
from timetrial.records.store import read_records

TRIES = 3
SCRIPT = """
import time, torch
model = torch.nn.Linear(64, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.randn(10**5, 64), 32):
    model(batch).square().mean().backward()
    time.sleep(0.02)
    optimizer.step()
"""
# With the steps given there is no trial, which is a run too, but leaves no record of its time.
LINE = ["time", "--device=cpu", "--steps=100", "--config=disturbed=keep", "--", sys.executable]


def measure(bench: Bench) -> None:
    projects = {"release": unpacked(LATEST, bench.folder), "now": PROJECT}
    tries: dict[str, list[tuple[float, float]]] = {name: [] for name in projects}
    for number in range(TRIES):
        for name in sorted(projects, reverse=bool(number % 2)):  # so that drift favours neither
            tries[name].append(_try(projects[name], bench.folder / f"time-{name}-{number}"))
    header("version", "seconds", "outside the runs")
    outside = {}
    for name, each in tries.items():
        seconds, outside[name] = map(median, zip(*each, strict=True))
        row(name, f"{seconds:.1f}", f"{outside[name]:.1f}")
    print(f"\nOutside the runs, now over the release: {outside['now'] / outside['release']:.2f}")


def _try(project: Path, folder: Path) -> tuple[float, float]:
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(project / "workflow")}
    seconds = seconds_of([sys.executable, "-m", "timetrial", *LINE, "train.py"], folder, variables)
    records = read_records(folder / "results/train/runs").live
    return seconds, seconds - sum(record.clocks.total for record in records)
