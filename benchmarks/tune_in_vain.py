"""How often `timetrial tune` keeps a change for a script that nothing can make faster."""

import sys

from benchmarks.bench import Bench, header, row
from benchmarks.tune import tuned

TRIES = 20
OPTIONS = ["--changes=bf16,channels_last,fused_optimizer", "--steps=20", "--warmup-steps=3"]
# Each step lasts until a set time. That differs between runs, as on a noisy machine.
SCRIPT = """
import random, time, torch
period = 0.015 * random.lognormvariate(0, 0.07)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
while True:
    end = time.monotonic() + period
    model(torch.randn(8, 3, 4, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(max(0, end - time.monotonic()))
"""


def measure(bench: Bench) -> None:
    header("try", "changes measured", "measured afresh", "kept")
    for number in range(1, TRIES + 1):
        folder = bench.folder / f"in-vain-{number}"
        folder.mkdir()
        (folder / "train.py").write_text(SCRIPT)
        table = tuned([*OPTIONS, "--", sys.executable, "train.py"], folder)
        has_speedup = table.speedup.notna()
        row(number, has_speedup.drop("all").sum(), has_speedup["all"], table.kept["all"])
