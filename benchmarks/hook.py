"""The hook: what it adds to each step of the user's script."""

import sys
from statistics import median, quantiles

from benchmarks.bench import Bench, header, row
from timetrial.launch.launcher import Launcher
from timetrial.study.spec import Spec

# A step that does almost nothing: one batch, one call of a model, and one update.
SCRIPT = """
import sys, time, torch
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
model = torch.nn.Linear(1, 1, bias=False, device=sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
batch = torch.zeros(2, 1, device=sys.argv[1])
batches = iter(torch.utils.data.DataLoader(range(10**9), 2, collate_fn=lambda _: batch))

def seconds(depth):  # of one step, as deep in the stack as Lightning takes it
    if depth:
        return seconds(depth - 1)
    start = time.perf_counter()
    for _ in range(100):
        with torch.autocast(sys.argv[1], enabled=False):
            loss = model(next(batches)).sum()
        loss.backward()
        optimizer.step()
    return (time.perf_counter() - start) / 100

seconds(0)  # the hook's warm-up, in which it finds the model
patched = [(type(batches).__base__, "__next__"), (type(batches).__base__, "_next_index")]
patched += [(torch.autocast, "__enter__"), (torch.autograd, "_engine_run_backward")]
wrappers = [getattr(*each) for each in patched]
ours = dict(hooks)
watcher = vars(model)["_compiled_call_impl"]

def with_hook(is_on):  # one process takes turns with and without the hook
    hooks.clear()
    hooks.update(ours if is_on else {})
    vars(model)["_compiled_call_impl"] = watcher if is_on else None
    for (owner, name), wrapper in zip(patched, wrappers):
        setattr(owner, name, wrapper if is_on else wrapper.__wrapped__)
    return seconds(25)

with open("seconds.txt", "w") as file:
    for _ in range(int(sys.argv[2])):
        print(with_hook(False), with_hook(True), file=file)
"""


def measure(bench: Bench) -> None:
    (bench.folder / "steps.py").write_text(SCRIPT)
    command = f"python steps.py {{device}} {50 * bench.rounds}"
    spec = {
        "workload_name": "hook",
        "workload": {"command": command, "folder": bench.folder, "writes": "real"},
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
    header("empty step", "with the hook", "the hook: median (quartiles)")
    low, _, high = quantiles(costs)
    row(
        *(f"{median(each):.1f} µs" for each in (bare, hooked)),
        f"{median(costs):.1f} µs ({low:.1f}–{high:.1f})",
    )
