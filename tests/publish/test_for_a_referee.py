"""Statements that a referee would check against the records, and a request to paste."""

import shutil

import numpy as np
import pytest

import made_up
from drawing import figure_function
from made_up import ONE_THREAD, RESNET
from running import table
from studies import aggregate, publish, without_figures
from timetrial.analysis.statistics import mean_ratio
from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT
from timetrial.publish.shown import shown_table
from timetrial.publish.text.sentences import headlines
from timetrial.study.loading import load_study


@pytest.fixture
def h200():
    shutil.copytree(PROJECT / "tests/fixtures/h200/runs", "results/h200/runs")
    study = load_study([PROJECT / "tests/fixtures/h200/study.yaml"])
    aggregate(study)
    return study


def text_of(study, name):
    return (study.results / "tables" / f"{name}.md").read_text()


def test_the_h200s_first_records_get_true_statements(h200):
    publish(h200)
    methods = text_of(h200, "methods")
    assert "stock (fp32, TF32 for convolutions only, not compiled)" in methods
    assert (
        "AdamW, a global batch of 64, images of 224×224 pixels and 100 steps for resnet50"
        in methods
    )
    assert "frozen weights in bf16 in 1 of 5 runs" in methods
    (answer,) = headlines(h200.results)
    assert "differ in precision (bf16 against fp32)" in answer
    assert "On resnet50 and fasterrcnn, its start-up and warm-up outweigh" in answer
    assert "cuDNN's autotuning in 4 of 5 runs" in methods
    assert "the data held on the GPU in 3 of 5 runs" in methods
    assert "Energy is that of a whole run" in text_of(h200, "efficiency")
    assert table("h200", "overall")[0]["samples_per_second"] == ""
    stock, tuned = (line for line in text_of(h200, "efficiency").splitlines() if "| bert" in line)
    assert "in fp32 | 79%" in stock and "in bf16 | 11%" in tuned
    tables = [shown_table(h200.results, name) for name in ("speedup", "runs")]
    assert "Each value is from one run" in figure_function("speedup")(*tables).get_label()


def test_the_why_names_the_largest_parts_of_either_sign():
    study = made_up.study(explain=True, repeats=2)
    parts = {
        "slow": {"conv": 150, "wait": 0, "add": 20},
        "fast": {"conv": 89, "wait": 39, "add": 19},
    }
    for target, timed in {"slow": 200, "fast": 137}.items():
        for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
            made_up.record(study, "net", target, 32_000 / timed * noise, repeat)
        operators = [
            {"name": n, "kind": "other", "seconds": ms / 1000} for n, ms in parts[target].items()
        ]
        profile = {
            "steps": 10,
            "seconds": sum(parts[target].values()) / 1000,
            "operators": operators,
        }
        made_up.record(
            study, "net", target, profile=profile, purpose={"explain": True}, samples=None
        )
    assert (
        "A step takes 63 ms less: 61 ms less in conv, and 39 ms more in wait. "
        "A further gain of 40 ms is unexplained by the profiles."
    ) in without_figures(publish(study))


def test_an_average_is_no_surer_than_its_parts_allow():
    """The parts' noise cancels in every round, which only luck can do."""
    noisy = [np.exp(0.04 * np.roll([-1, 0, 1], shift)) for shift in range(3)]
    average = mean_ratio([(2 * each, each[::-1]) for each in noisy])
    # Six means of three runs with a spread of 4% each, over three. Student's t for 12 is 2.179.
    assert np.log(average.high / 2) == pytest.approx(2.179 * 0.04 * np.sqrt(6 / 3) / 3, rel=1e-3)


def test_the_job_is_priced_and_not_the_timing_run():
    workload = RESNET | {"sweep": {"batch_size": [2, 8]}, "job": {"samples": 156_000, "runs": 12}}
    targets = {"slow": ONE_THREAD | {"price_per_hour": 0.05}}
    study = made_up.study(workloads={"net": workload}, targets=targets, repeats=1)
    for batch, rate in {2: 4.54, 8: 4.78}.items():
        clocks = {"train": 5 * batch / rate, "total": 20 + 5 * batch / rate}
        fields = {"samples": 5 * batch, "clocks": clocks, "effective": {"global_batch": batch}}
        made_up.record(study, f"net+batch_size-{batch}", **fields)
    publish(study)
    assert [round(float(row["cost"]), 2) for row in table("made-up", "cost")] == [0.48, 0.45]
    assert text_of(study, "cost").startswith("Cost of one run of the job in USD")
    assert text_of(study, "allocation-paragraph").count("We will train") == 1


def test_the_request_has_one_total_for_its_share_of_the_nodes():
    jobs = {"a": {"samples": 3_600_000, "runs": 10}, "b": {"samples": 1_800_000}}
    workloads = {name: RESNET | {"job": job} for name, job in jobs.items()}
    targets = {"gpu": {"device": "cuda", "gpus_per_node": 4}}
    study = made_up.study(workloads=workloads, targets=targets, repeats=1)
    effective = {"device": "cuda", "precision": "bf16", "parameters": 11_200_000}
    effective |= {"image_size": [224, 224]}
    for name in jobs:
        made_up.record(study, name, "gpu", 100, effective=effective, hardware={"gpus": ["A100"]})
    publish(study)
    assert [row["node_hours"] for row in table("made-up", "allocation")] == ["25", "1.25"]
    paragraph = text_of(study, "allocation-paragraph")
    assert paragraph.startswith(
        "We will train resnet18, which has 11.2 million parameters, on digits (80 training "
        "samples) for 10 runs of 3,600,000 samples, with a global batch of 32, images of 224×224 "
        "pixels and bf16 arithmetic. On 1 GPU (A100) it trains at 100 samples/s"
    )
    assert paragraph.count("-hours") == 1  # 26.25 and a fifth, rounded up
    assert "We request 32 node-hours, on nodes of 4 GPUs." in paragraph
    assert "a margin of 20%" in paragraph


def test_a_request_names_the_changes_that_its_rate_needs():
    workloads = {"mine": {"command": "python a.py", "steps": 10, "job": {"samples": 36_000}}}
    recipes = {"stock": None, "faster": {"changes": ["bf16"]}}
    study = made_up.study(
        workloads=workloads, recipes=recipes, targets={"slow": ONE_THREAD}, repeats=1
    )
    script = {"script": {"timed_by": "optimizer", "samples_from": "loader"}, "dataset": None}
    script["phases"] = [{"input": 0, "pauses": 0}]
    for recipe, rate, changes in (("stock", 100, None), ("faster", 200, {"bf16": "made"})):
        effective = {"parameters": 1_200_000, "steps": 10, "changes": changes}
        made_up.record(study, "mine", rate=rate, recipe=recipe, effective=effective, **script)
    publish(study)
    paragraph = text_of(study, "allocation-paragraph")
    assert "our model (python a.py), which has 1.20 million parameters, for " in paragraph
    assert "these changes, as it had when timed: bf16. On" in paragraph


def test_the_report_counts_the_retired_records():
    study = made_up.study(repeats=2)
    for repeat in (1, 2):
        made_up.record(study, "net", "slow", 100, repeat)
    next(study.runs_dir.rglob("*.json")).with_suffix(".retired").touch()
    assert "It leaves out 1 record that" in publish(study)


@pytest.mark.parametrize("target", [{"device": "cpu"}, {"device": "cuda", "processes": 8}])
def test_a_node_holds_the_targets_gpus(target):
    with pytest.raises(InputError, match="gpus_per_node"):
        made_up.study(targets={"t": target | {"gpus_per_node": 4}})
