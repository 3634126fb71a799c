"""Planted causes, found by real profiled runs. Each takes many times as long as a plain step."""

import csv
import gzip
import json
from pathlib import Path

import pytest

from made_up import ONE_THREAD, TWO_PROCESSES, save
from running import command, needs_two_cores, run, snakemake, table, write_study
from scripts import DDP, timed, torch_script
from timetrial.analysis.differences import Step, difference_rows
from timetrial.records.store import TRACE, read_records

pytestmark = pytest.mark.slow

PROFILE = {"purpose": {"explain": True}}
SCRIPT = """
import sys, time, torch
from torch import nn
cause = sys.argv[1]
many = torch.rand(600_000)

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        if cause == "loader":
            time.sleep(0.03)
        return torch.ones(512, 8)

class Mixer(nn.Module):
    def forward(self, x):
        if cause == "sort":
            many.sort()
        x = x[:, None]
        if cause == "attention":  # written out, and for many more heads
            x = x.expand(-1, 16, -1, -1)
            return ((x @ x.mT).softmax(-1) @ x).sum()
        return nn.functional.scaled_dot_product_attention(x, x, x).sum()

model = nn.Sequential(nn.Linear(8, 8), Mixer())
optimizer = torch.optim.SGD(model.parameters(), 1e-9)
for x in torch.utils.data.DataLoader(Data(), 2):
    model(x).backward()
    if cause == "sleep":
        time.sleep(0.06)
    optimizer.step()
"""
MODEL = """
import torch
from torch import nn
class Shuffle(nn.Module):
    def forward(self, x):
        torch.rand(400_000, generator=torch.Generator()).sort()
        return x
def build(classes, sorts):
    first = Shuffle() if sorts else nn.Identity()
    return nn.Sequential(first, nn.Flatten(), nn.Linear(192, classes))
"""


def test_each_planted_cause_is_named_first_in_a_script():
    save("train.py", SCRIPT)

    def step(cause):
        profile = timed(f"python train.py {cause}", ONE_THREAD, spec=PROFILE).profile
        assert profile.steps == 10
        assert sum(part.seconds for part in profile.operators) == pytest.approx(profile.seconds)
        return Step(profile, profile.seconds)

    plain = step("none")
    causes = ("attention", "sleep", "loader")
    attention, sleep, loader = (difference_rows(step(cause), plain)[0] for cause in causes)
    assert (attention["kind"], attention["module"]) == ("attention", "Sequential > Mixer")
    assert (sleep["operator"], loader["operator"]) == ("sleep()", "(waiting for input)")
    assert min(sleep["difference"], loader["seconds_per_step"]) >= 0.06


def test_compare_names_a_planted_sort():
    save("train.py", SCRIPT)
    options = (
        "--explain",
        "--repeats=3",
        "--steps=15",
        "--config=disturbed=keep",
        "--markdown=out.md",
    )
    command("timetrial", "compare", *options, "python train.py none", "python train.py sort")
    assert "in aten::sort (mostly in Sequential \\> Mixer)" in Path("out.md").read_text()
    (results,) = Path("results").iterdir()
    assert table(results.name, "operators")[0]["operator"] == "aten::sort"


def test_a_crash_under_the_profiler_leaves_the_verdict():
    torch_script("""
        optimizer = sgd()
        while not torch.autograd._profiler_enabled():
            backward(); optimizer.step()
        raise RuntimeError
    """)
    options = "--explain", "--repeats=1", "--steps=15", "--config=disturbed=keep", "--csv=out.csv"
    output = command("timetrial", "compare", *options, "python train.py", "python train.py").stdout
    assert "a profiled run failed" in output
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert float(row["speedup"]) > 0


def test_turning_it_on_only_adds_profiles_and_names_an_operator_of_a_built_in_workload():
    save("net.py", MODEL)
    workload = {"task": "classification", "model": "net.py:build", "dataset": "digits"}
    workload |= {"image_size": 8, "steps": 30, "sweep": {"model_args.sorts": [False, True]}}
    study = {"name": "s", "workloads": {"net": workload}, "targets": {"cpu": ONE_THREAD}}
    file = write_study(study | {"repeats": 3, "probes": False})
    snakemake("results/s/tables/sweep.csv", "--configfile", file)
    output = snakemake("--configfile", file, "--config", "explain=true").stdout
    assert "Run 2 of 2" in output
    assert "in aten::sort (mostly in Sequential > Shuffle)" in output
    assert table("s", "operators")[0]["operator"] == "aten::sort"
    assert len(table("s", "runs")) == 6
    stored = read_records(Path("results/s/runs"))
    for record in stored.live:
        trace = stored.paths[record.run_id].with_suffix(TRACE)
        assert trace.exists() == bool(record.profile) == record.purpose.explain
    assert json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]


@pytest.mark.parametrize("first_step", [0, 5])  # before ours begins, and while it runs
def test_a_script_that_profiles_itself_is_left_alone(first_step):
    torch_script(f"""
        optimizer = sgd()
        for _ in range({first_step}):
            backward(); optimizer.step()
        with torch.profiler.profile() as profiler:
            for _ in range(4):
                backward(); optimizer.step()
        profiler.export_chrome_trace("own.json")
        while True:
            backward(); optimizer.step()
    """)
    assert "a profiler of its own" in timed(spec=PROFILE, writes="real").profile.why_none
    assert "aten::addmm" in Path("own.json").read_text()


def test_a_script_that_ends_early_or_takes_no_step_says_so():
    torch_script("optimizer = sgd()\nfor _ in range(8): backward(); optimizer.step()")
    assert timed(spec=PROFILE).profile.steps == 5
    assert "did not import torch" in timed("python -c pass", spec=PROFILE).profile.why_none


@needs_two_cores
@pytest.mark.parametrize("is_script", [True, pytest.param(False, marks=pytest.mark.long)])
def test_the_first_of_several_processes_is_profiled(is_script):
    if is_script:
        torch_script(DDP)
        record = timed("torchrun train.py", TWO_PROCESSES, spec=PROFILE)
    else:
        workload = {"task": "classification", "model": "resnet18", "dataset": "digits"}
        record = run(workload | {"image_size": 8}, TWO_PROCESSES, **PROFILE)
    assert record.profile.steps == 10
    assert "(waiting for communication)" in [part.name for part in record.profile.operators]


HIDDEN_WORK = """import sys, time, torch
class SlowAugment(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.01)
        return x
class Data(torch.utils.data.Dataset):
    augment = SlowAugment()
    def __len__(self): return 10**6
    def __getitem__(self, index): return self.augment(torch.ones(4))
def tidy_up(): time.sleep(0.5)
net = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), 1e-9)
for step, x in enumerate(torch.utils.data.DataLoader(Data(), 4, num_workers=int(sys.argv[1])), 1):
    net(x).sum().backward(); optimizer.step()
    if step % 30 == 0: tidy_up()
"""


@pytest.mark.parametrize("workers", [0, 1])
def test_the_code_behind_the_wait_and_the_pauses_is_named_with_the_timed_milliseconds(workers):
    save("train.py", HIDDEN_WORK)
    options = "--explain", "--repeats=1", "--steps=70", "--config=disturbed=keep"
    command("timetrial", "time", *options, "--", "python", "train.py", workers)
    rows = {row["operator"]: row for row in table("train", "profiles")}
    assert rows["(waiting for input)"]["module"] == "SlowAugment.forward() at train.py:3"
    assert rows["(pauses)"]["module"] == "tidy_up() at train.py:10"
    timed = {row["phase"]: row["seconds_per_step"] for row in table("train", "breakdown")}
    for part, phase in {"(waiting for input)": "input wait", "(pauses)": "pauses"}.items():
        assert float(rows[part]["seconds_per_step"]) == pytest.approx(float(timed[phase]))
    assert "With free input, it could train up to" in Path("results/train/report.html").read_text()
