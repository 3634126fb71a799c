"""`timetrial tune` and the recipe key `changes`, on scripts whose pace is known."""

import csv
import time
from pathlib import Path

import numpy as np
import pytest

import made_up
from made_up import save
from running import command, needs_two_cores
from scripts import timed, torch_script
from timetrial.analysis.statistics import mean_ratio
from timetrial.analysis.tuning import (
    Outcome,
    fault_of,
    fresh_rounds,
    seconds_to_repay,
    why_pointless,
)
from timetrial.commands.tune import Search
from timetrial.commands.typed_command import with_steps
from timetrial.common.errors import InputError
from timetrial.launch import compile_cache
from timetrial.study.command import Command
from timetrial.study.fields import validated
from timetrial.study.recipe import Recipe

STARVED = """import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 10**5
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(4)
net = torch.nn.Linear(4, 1)
class Fussy(torch.optim.Optimizer):
    def step(self): pass
optimizer = Fussy(net.parameters(), {"lr": 0.1})
loader = torch.utils.data.DataLoader(Slow(), batch_size=4)
for x in loader:
    time.sleep(0.05)
    out = net(x)
    assert not torch.is_autocast_enabled("cpu") and out.grad_fn.name() == "AddmmBackward0"
    out.sum().backward(); optimizer.step()
"""
CNN = """
from torch import nn
torch.manual_seed(0)
cnn = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(8 * 36, 2))
optimizer = torch.optim.AdamW(cnn.parameters(), foreach=True)
for x, y in DataLoader(TensorDataset(torch.randn(999, 3, 8, 8), torch.randn(999, 2)), 8):
    nn.functional.mse_loss(cnn(x), y).backward()
    optimizer.step(); optimizer.zero_grad()
    torch.save(cnn, "whole.pt")
"""
STREAMS = {
    "iterable": """
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self): return iter(torch.ones(999, 4))
""",
    "own generator": """
class Stream(torch.utils.data.Dataset):
    def __init__(self): self.random = torch.Generator()
    def __len__(self): return 999
    def __getitem__(self, index): return torch.rand(4, generator=self.random)
""",
}


@pytest.mark.slow
@needs_two_cores
def test_a_starved_loader_gets_workers_and_the_other_changes_say_why_not():
    save("train.py", STARVED)
    options = ["--changes=workers,bf16,fused_optimizer", "--steps=15", "--warmup-steps=3"]
    options += ["--config=disturbed=keep", "--csv=out.csv"]
    output = command("timetrial", "tune", *options, "--", "python", "train.py").stdout
    rows = {row["change"]: row for row in csv.DictReader(Path("out.csv").read_text().splitlines())}
    assert {name: row["kept"] for name, row in rows.items()} == {
        **{"workers": "true", "bf16": "false", "fused_optimizer": "false", "all": "true"}
    }
    assert list(rows)[-1] == "all" and rows["all"]["verdict"] == "faster"
    assert rows["bf16"]["note"].startswith("it crashed")
    assert rows["fused_optimizer"]["note"] == "not made: torch has no fused Fussy"
    assert "train.py:11: add to the DataLoader: num_workers=" in output
    assert Path("train.py").read_text() == STARVED
    assert sorted(path.name for path in Path().iterdir()) == ["out.csv", "results", "train.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "python", "-c", "print(1)"], "saw none, because it did not import torch"),
        (["--changes=worker", "--", "python", "a.py"], "unknown change 'worker'. Did you mean"),
    ],
)
def test_what_cannot_be_tuned_gets_the_fix(words, message):
    assert message in command("timetrial", "tune", *words, ok=False).stdout


@pytest.mark.slow
def test_each_change_is_made_read_back_and_placed_and_compiles_once(monkeypatch):
    monkeypatch.setattr(compile_cache, "disturbance", lambda _: None)  # by the other tests
    torch_script(CNN)
    lines = Path("train.py").read_text().splitlines()
    original = timed(steps=10)
    recipe = {"changes": "compile,tf32,workers,bf16,channels_last,fused_optimizer"}
    changed, again = (timed(steps=10, recipe=recipe, spec={"repeat": n}) for n in (1, 2))
    assert changed.effective.changes == {
        **dict.fromkeys(["workers", "bf16", "channels_last", "fused_optimizer", "compile"], "made"),
        "tf32": "this device has no TF32",
    }
    assert (changed.effective.precision, changed.samples) == ("bf16", original.samples)
    assert changed.losses.first[:10] == pytest.approx(original.losses.first[:10], rel=0.02)
    edits = {name: (lines[e.line - 1], e.code) for name, (e,) in changed.script.edits.items()}
    assert edits["compile"][0].startswith("cnn = ")
    assert edits["compile"][1] == "cnn.compile(dynamic=False)"
    assert edits["fused_optimizer"][0].startswith("optimizer = ")
    assert edits["fused_optimizer"][1] == "fused=True, foreach=None"
    assert "cnn(x)" in edits["bf16"][0] and "DataLoader(" in edits["workers"][0]
    assert (changed.effective.compile_cache, again.effective.compile_cache) == ("cold", "warm")


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gets_no_workers(name):
    loop = "optimizer = sgd(fused=True)\n"
    loop += "for x in DataLoader(Stream(), 8): backward(x); optimizer.step()"
    torch_script(STREAMS[name] + loop)
    assert timed(steps=10, recipe={"changes": "workers,fused_optimizer"}).effective.changes == {
        "workers": "each worker could repeat the samples of its stream",
        "fused_optimizer": "already",
    }


def test_the_order_of_the_changes_makes_no_other_recipe():
    assert validated(Recipe, {"changes": "bf16, workers"}).changes == ["workers", "bf16"]
    with pytest.raises(InputError, match="'changes' is for a command"):
        made_up.study(recipes={"faster": {"changes": ["bf16"]}})


def runs(losses, **changes):
    study = made_up.study(workloads={"net": {"command": "python a.py"}})
    fields = {"script": {"timed_by": "optimizer"}, "phases": [{"input": 0}]}
    fields["effective"] = {"changes": {"bf16": "made"}, "steps": 100}
    return [
        made_up.record(study, losses={"first": list(each)}, **fields | changes) for each in losses
    ]


def test_losses_are_compared_with_the_spread_of_the_originals():
    random = np.random.RandomState(0)
    falling = np.linspace(3, 2, 20)

    def unseeded():
        return falling + random.normal(0, 0.1, (3, 1)) + random.normal(0, 0.2, (3, 20))

    assert sum(bool(fault_of(["bf16"], runs(unseeded()), runs(unseeded()))) for _ in range(20)) == 0
    assert fault_of(["bf16"], runs([falling * 1.005] * 3), runs([falling] * 3)) == ""
    assert "losses differ" in fault_of(["bf16"], runs([[3] * 20] * 3), runs([falling] * 3))
    assert fault_of(["bf16"], runs([falling], status="diverged"), runs([falling])) == "it diverged"


def measured(random, gain, noise, rounds):
    """The paces of both sides, and whether they show a gain."""
    paces = random.lognormal(0, noise, (2, rounds)) / [[gain], [1]]
    return paces, Outcome("all", mean_ratio([(1 / paces[0], 1 / paces[1])])).gains


@pytest.mark.parametrize("rounds", [4, 10])
def test_a_change_that_does_nothing_is_seldom_confirmed(rounds):
    """Even if it has passed its stage by luck."""
    random = np.random.RandomState(0)
    assert sum(measured(random, 1, 0.05, rounds)[1] for _ in range(1000)) <= 50


@pytest.mark.parametrize(("minutes", "left"), [(4.1, 48), (13, 1), (14.1, 0)])
def test_further_rounds_get_only_what_is_left_of_fourteen_minutes(minutes, left):
    search = Search("train", Command(command="python train.py"), {}, [], None, runs_done=20)
    search.started = time.monotonic() - 60 * minutes
    assert search.runs_left() == left


def test_fresh_rounds_confirm_a_real_gain_on_a_noisy_machine():
    random = np.random.RandomState(0)
    stages = (measured(random, 1.2, 0.08, 3) for _ in range(400))
    fresh = [measured(random, 1.2, 0.08, fresh_rounds(*paces)) for paces, gains in stages if gains]
    assert np.mean([gains for _, gains in fresh]) > 0.9
    assert fresh_rounds([1, 1.01, 0.99], [2, 2.02, 1.98]) == 4


def test_the_diagnosis_and_the_time_to_repay_compiling():
    starved = runs([[1]], phases=[{"input": 9.5}])
    assert why_pointless("workers", starved, has_bf16=True) is None
    assert "would hide" in why_pointless("compile", starved, has_bf16=True)
    assert "hardly waits" in why_pointless("workers", runs([[1]]), has_bf16=True)
    eager = runs([[1]], clocks={"warmup": 1, "train": 10})
    compiled = runs([[1]], clocks={"warmup": 61, "train": 8})
    assert seconds_to_repay(compiled, eager) == pytest.approx(300)  # a fifth of it is 60 s


def test_more_steps_keep_an_epoch_thinned():
    before = Command(command="python a.py", steps=90, warmup_steps=10, thin_to=400)
    assert with_steps(before, 190).thin_to == 800
