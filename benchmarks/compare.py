"""`timetrial compare` on scripts that train for ten seconds, against the same runs by hand."""

import shlex
import sys
from collections import Counter

from benchmarks.bench import Bench, header, row, seconds_of
from timetrial.records.store import read_records

# Each step waits, as for a GPU, so that a drift in the CPU's speed cannot bend the ratio.
SCRIPT = """
import sys, time, torch
model = torch.nn.Linear(64, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.randn(200 * 32, 64), 32):
    model(batch).square().mean().backward()
    time.sleep(float(sys.argv[1]))
    optimizer.step()
    optimizer.zero_grad()
"""
SECONDS_A_STEP = (0.055, 0.045)


def measure(bench: Bench) -> None:
    folder = bench.folder / "compare"
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    sides = [[sys.executable, "train.py", str(seconds)] for seconds in SECONDS_A_STEP]
    compare = [sys.executable, "-m", "timetrial", "compare", "--device=cpu"]
    ours = seconds_of([*compare, *map(shlex.join, sides)], folder)
    (runs_dir,) = folder.glob("results/*/runs")
    runs = Counter(record.workload for record in read_records(runs_dir).live)
    by_hand = sum(
        seconds_of(side, folder)
        for side, name in zip(sides, sorted(runs), strict=True)
        for _ in range(runs[name])
    )
    header("runs", "compare", "by hand", "compare over by hand")
    row(runs.total(), f"{ours:.1f} s", f"{by_hand:.1f} s", f"{ours / by_hand:.2f}")
