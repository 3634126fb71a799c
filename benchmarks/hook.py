"""The hook: what it adds to each step of the user's script."""

import sys
from statistics import median

from benchmarks.bench import Bench, header, row, span
from timetrial.launch.launcher import Launcher
from timetrial.study.spec import Spec

# One process takes turns with and without the hook, on a step that does almost nothing.
SCRIPT = """
import sys, time, torch
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
weight = torch.nn.Parameter(torch.zeros(1, device=sys.argv[1]))
optimizer = torch.optim.SGD([weight])
batches = iter(torch.utils.data.DataLoader(range(10**9), 2, collate_fn=len))
patched = [(type(batches).__base__, "__next__"), (type(batches).__base__, "_next_index")]
patched.append((torch.autocast, "__enter__"))
ours, wrappers = dict(hooks), [getattr(*each) for each in patched]

def seconds(depth):  # of one step, as deep in the stack as Lightning takes it
    if depth:
        return seconds(depth - 1)
    start = time.perf_counter()
    for _ in range(1000):
        with torch.autocast(sys.argv[1]):
            next(batches)
        optimizer.step()
    return (time.perf_counter() - start) / 1000

def with_hook(on):
    hooks.clear(), hooks.update(ours if on else {})
    for (owner, name), wrapper in zip(patched, wrappers):
        setattr(owner, name, wrapper if on else wrapper.__wrapped__)
    return seconds(25)

with open("seconds.txt", "w") as file:
    for _ in range(int(sys.argv[2])):
        print(with_hook(False), with_hook(True), file=file)
"""


def measure(bench: Bench) -> None:
    (bench.folder / "steps.py").write_text(SCRIPT)
    command = f"python steps.py {{device}} {bench.rounds}"
    spec = {
        "workload_name": "hook",
        "workload": {"command": command, "folder": bench.folder},
        "target_name": "here",
        "target": {"device": bench.device},
        "recipe": "this-python",
        "recipe_settings": {"python": sys.executable},
        "runs_dir": bench.folder / "runs",
    }
    Launcher(Spec.model_validate(spec), sys.stderr).launch()
    lines = (bench.folder / "seconds.txt").read_text().splitlines()
    bare, hooked = zip(*([float(s) * 1e6 for s in line.split()] for line in lines), strict=True)
    costs = [one - other for one, other in zip(hooked, bare, strict=True)]
    header("empty step", "with the hook", "the hook: median (range)")
    row(
        *(f"{median(each):.1f} µs" for each in (bare, hooked)),
        f"{median(costs):.1f} µs ({span(costs, 1)})",
    )
