"""config/paper.yaml, as far as a machine without its GPUs can take it."""

import math
from pathlib import Path

import pytest

import made_up
from real_layouts import DOWNLOADS
from running import run, snakemake, table
from timetrial.common.files import PROJECT
from timetrial.common.machine import this_machine, usable_cores
from timetrial.study.loading import load_study

pytestmark = pytest.mark.slow

PAPER = PROJECT / "config" / "paper.yaml"
WORKLOADS = load_study([PAPER]).workloads


@pytest.mark.skipif(bool(this_machine().gpus), reason="needs a machine with no GPU")
def test_without_its_gpus_nothing_is_downloaded_or_trained():
    output = snakemake("--configfile", PAPER).stdout
    for target in ("a100", "a100x4", "gh200"):
        assert f"Not measured here: {target}, because it needs" in output
    assert "--workflow-profile profiles/slurm" in output
    assert not Path("data").exists()
    assert not Path("results/paper/runs").exists()
    assert [row["note"] for row in table("paper", "speedup")] == ["not measured"] * 14 * 3


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.long
def test_each_workload_takes_a_step_and_an_evaluation_at_its_real_size(name):
    """On stand-in data, and without pretrained weights, which would need the network."""
    workload = WORKLOADS[name]
    for files in DOWNLOADS[workload.dataset]:
        for path, content in files.items():
            made_up.save(Path("set", path), "").write_bytes(content)
    batch = 1 if workload.task == "detection" else 2  # elsewhere BatchNorm may see a single pixel
    small = {"batch_size": batch, "steps": 1, "epochs": None, "weights": None}
    target = {"device": "cpu", "threads": min(4, usable_cores())}
    record = run(workload.model_dump() | small, target, dataset={"path": Path("set").absolute()})
    assert (record.status, record.quality.samples) == ("ok", 2)
    assert record.effective.image_size == workload.image_size
    assert record.effective.parameters > 20e6
    assert math.isfinite(record.quality.value)
