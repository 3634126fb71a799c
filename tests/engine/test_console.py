"""What a study says before it runs, and while it does."""

import re

import pytest

import made_up
from made_up import ONE_THREAD, RESNET, TWO_THREADS
from running import snakemake, write_study
from timetrial.planning.plan import plan_runs
from timetrial.records.store import StoredRecords
from timetrial.running.time_left import pace_key, time_left


def test_the_time_left_comes_from_the_same_runs_or_else_from_the_same_workload():
    targets = {"slow": ONE_THREAD, "fast": TWO_THREADS, "new": ONE_THREAD}
    study = made_up.study(workloads={"a": RESNET, "b": RESNET}, targets=targets, repeats=2)
    runs = plan_runs(study, StoredRecords(), made_up.LAPTOP).runs
    known = {("a", "slow"): 20, ("a", "fast"): 10}
    seconds = {pace_key(run): known[run.cell[:2]] for run in runs if run.cell[:2] in known}
    assert time_left(runs, {}) is None
    assert time_left(runs, seconds) == "about 90 s left in all, and 1 workload not timed yet"


@pytest.mark.slow
def test_a_dry_run_lists_the_runs_what_cannot_run_here_and_the_downloads():
    workloads = {"food": RESNET | {"dataset": "food101", "weights": "timm/resnet18.a1_in1k"}}
    targets = {"here": ONE_THREAD, "far": {"device": "cuda", "expect": "H9000"}}
    file = write_study({"workloads": workloads, "targets": targets, "repeats": 4})
    output = snakemake("-n", "--configfile", file).stdout
    assert re.findall(r"^food +(\w+) +tuned +(\d)$", output, re.M) == [("here", "4")]
    assert "Not measured here: far, because" in output
    assert "To download: 5.00 GB of data (food101 5.00)." in output  # 4,996,278,331 bytes
    assert "the weights of timm/resnet18.a1_in1k" in output
