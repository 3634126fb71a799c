"""The studies that ship with the project."""

from pathlib import Path

import pytest
import torch
import yaml

from feeding import model_for
from made_up import LAPTOP, ONE_THREAD, TWO_PROCESSES, TWO_THREADS
from running import long, needs_two_cores, notes, run, snakemake, table, write_study
from timetrial.analysis.efficiency import IMPOSSIBLE
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.common.files import PROJECT
from timetrial.common.machine import this_machine
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import automatic_targets, with_targets
from timetrial.records.store import StoredRecords, read_records
from timetrial.study.loading import load_study
from timetrial.study.settings import micro_batch

EXAMPLE = PROJECT / "config" / "example.yaml"
LEARNED = {"vit": 0.8, "fasterrcnn": 0.2, "unet": 0.6}  # untrained: 0.1, 0 and at most 0.3


def require_counted_flops(row):
    """Beside another test, the short probe of the peak may come out below the training's rate."""
    for column in (
        "forward_flops_per_sample",
        "backward_flops_per_sample",
        "peak_flops_per_second",
    ):
        assert float(row[column]) > 0
    assert row["utilisation"] or IMPOSSIBLE in row["note"]


def test_the_scale_out_study_takes_the_same_passes_on_1_to_16_gpus():
    runs = plan_runs(
        load_study([PROJECT / "config/scale-out.yaml"]), StoredRecords(), LAPTOP, "slurm"
    ).runs
    assert len(runs) == 5 * 5 * 3
    assert {(spec.target.ranks, spec.target.nodes) for spec in runs} == {
        (1, 1),
        (2, 1),
        (4, 1),
        (8, 1),
        (16, 2),
    }
    assert {spec.work.batch_size / micro_batch(spec.workload, spec.target) for spec in runs} == {16}
    for spec in {spec.workload_name: spec for spec in runs}.values():
        with torch.device("meta"):
            model = model_for(
                spec.workload, 101, spec.workload.modality.shape(spec.workload, (512, 512))
            )
        assert sum(parameter.numel() for parameter in model.parameters()) > 17e6


def test_the_committed_example_follows_from_its_records():
    committed = PROJECT / "results" / "example"
    stored = read_records(committed / "runs")
    tables = build_tables(with_targets(load_study([EXAMPLE]), stored, LAPTOP), stored.live)
    write_tables(tables, Path())
    assert (tables["speedup"].repeats >= 3).all()
    for name in tables:
        assert (
            Path(f"tables/{name}.csv").read_text() == (committed / f"tables/{name}.csv").read_text()
        )


@pytest.mark.slow
@needs_two_cores
def test_the_default_study_runs_offline_and_learns():
    """One run of each workload on one core, and of the first on all cores too."""
    options = "--config", "repeats=1", "disturbed=keep"
    one_core, all_cores = automatic_targets(this_machine())
    offline = {"HF_HUB_OFFLINE": "1"}
    snakemake("results/default/tables/runs.csv", *options, f"measure={one_core}", env=offline)
    snakemake(*options, f"measure=vit,{all_cores}", env=offline)
    runs = table("default", "runs")
    assert [row["status"] for row in runs] == ["ok"] * 4
    assert all(float(row["quality"]) > LEARNED[row["workload"]] for row in runs)
    row = table("default", "speedup")[1]
    assert (row["target"], row["comparable"], notes(row)) == (all_cores, "true", [])
    for row in table("default", "efficiency"):
        require_counted_flops(row)
    page = Path("results/default/report.html").read_text(encoding="utf-8")
    assert "composed" in page
    assert "no: the logs do not give this" in page


@pytest.mark.slow
@pytest.mark.long
@needs_two_cores
def test_the_whole_default_study_raises_no_false_alarm():
    """On one core, on all cores, and then with DDP."""
    options = "--config", "repeats=1", "disturbed=keep"
    snakemake(*options, env={"HF_HUB_OFFLINE": "1"})
    runs = table("default", "runs")
    assert len(runs) == 3 * len({row["target"] for row in runs}) >= 6
    assert [row["status"] for row in runs] == ["ok"] * len(runs)
    assert all(float(row["quality"]) > LEARNED[row["workload"]] for row in runs)
    assert "Nothing to be done" in snakemake(*options).stdout
    for name, workload in load_study([]).workloads.items():
        names = {"workload_name": name, "target_name": "ddp", "runs_dir": "results/default/runs"}
        run(workload.model_dump(), TWO_PROCESSES, **names)
    snakemake(*options, "measure=none")
    for row in table("default", "speedup"):
        print(row["workload"], row["target"], row["quality"], row["note"], row["cause"])
        if row["target"] == "ddp" or "core" in row["target"]:
            assert (row["comparable"], notes(row)) == ("true", []), row
    for row in table("default", "efficiency"):
        if row["target"] != "ddp":
            require_counted_flops(row)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shorter", "score", "at_least"),
    [  # guessing gives a top-1 of 0.1, an AP50 of 0, and a mIoU of 0.03
        ("resnet18-cifar", {"steps": 80}, "top1", 0.45),
        long("fasterrcnn-bccd", {"steps": 50, "image_size": [96, 128]}, "ap50", 0.15),
        long("unet-camvid", {"steps": 50, "image_size": [64, 96]}, "miou", 0.15),
    ],
)
def test_a_short_run_learns_from_real_data(samples, monkeypatch, name, shorter, score, at_least):
    monkeypatch.setenv("TIMETRIAL_SAMPLES", str(samples))
    workload = (study := load_study([EXAMPLE])).workloads[name]
    settings = workload.model_dump() | {"epochs": None} | shorter
    record = run(settings, ONE_THREAD, dataset=study.dataset(workload.dataset).model_dump())
    print(record.quality, record.clocks)
    assert record.quality.scores[score] >= at_least


@pytest.mark.slow
@needs_two_cores
@pytest.mark.long
def test_real_data_is_learned_through_the_pipeline(samples):
    study = yaml.safe_load(EXAMPLE.read_text(encoding="utf-8"))
    file = write_study(
        study
        | {"targets": {"here": TWO_THREADS}, "baseline": "here", "repeats": 1, "probes": False}
    )
    snakemake("--configfile", file, env={"TIMETRIAL_SAMPLES": str(samples)})
    runs = {row["task"]: row for row in table("example", "runs")}
    assert float(runs["classification"]["quality"]) >= 0.65
    assert float(runs["detection"]["ap50"]) >= 0.55
    assert float(runs["segmentation"]["quality"]) >= 0.27
