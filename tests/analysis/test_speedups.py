import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import made_up
from made_up import ONE_THREAD, RESNET, TWO_THREADS
from running import (
    notes,
    table,
)
from studies import aggregate, two_recipes
from timetrial.analysis.tables import read_table
from timetrial.publish.text.sentences import headlines


def test_the_public_columns_come_first():
    public = {
        "runs": "run_id, fingerprint, workload, task, model, dataset, target, recipe, repeat, "
        "status, samples, train_seconds, total_seconds, samples_per_second, first_loss, "
        "last_loss, quality_metric, quality",
        "speedup": "workload, target, recipe, baseline, repeats, baseline_repeats, speedup, "
        "ci_low, ci_high, speedup_total, comparable, note",
        "datasets": "dataset, split, samples, classes, objects, skipped",
    }
    aggregate(made_up.study())
    for name, columns in public.items():
        with Path(f"results/made-up/tables/{name}.csv").open() as file:
            assert ", ".join(next(csv.reader(file))).startswith(columns)


def test_speedup_is_a_ratio_of_geometric_means_within_one_recipe():
    study = made_up.study(repeats=2, recipes=["stock", "tuned"])
    for target, rate in [("slow", 50), ("slow", 200), ("fast", 100), ("fast", 900)]:
        made_up.record(study, target=target, rate=rate)
        made_up.record(study, target=target, rate=1, recipe="stock")
    rows = aggregate(study)
    assert float(rows["fast"]["speedup"]) == pytest.approx(300 / 100)
    assert float(rows["fast"]["speedup_total"]) == pytest.approx(
        (30 * 15 / (20 * (10 + 10 / 9))) ** 0.5
    )
    assert [rows["fast"][key] for key in ("repeats", "comparable")] == ["2", "true"]
    assert [rows["slow"][key] for key in ("speedup", "ci_low")] == ["1", ""]
    assert [float(row["speedup"]) for row in table("made-up", "overall")] == pytest.approx([1, 3])


def test_what_was_not_measured_is_empty_and_says_why():
    study = made_up.study(
        targets=dict.fromkeys(["slow", "small", "wild", "away"], ONE_THREAD), repeats=1
    )
    made_up.record(study)
    made_up.record(study, target="small", status="oom", samples=None)
    made_up.record(study, target="wild", status="diverged")
    rows = aggregate(study)
    for target, note in {
        "small": "out of memory",
        "wild": "diverged",
        "away": "not measured",
    }.items():
        assert [rows[target][key] for key in ("speedup", "comparable", "note")] == ["", "", note]
    assert [row["samples_per_second"] for row in table("made-up", "runs")] == ["100", "", ""]


def test_records_of_other_settings_are_left_out():
    made_up.record(made_up.study(workloads={"net": RESNET | {"seed": 5}}))
    assert aggregate(made_up.study())["slow"]["note"] == "not measured"


@pytest.mark.parametrize(
    ("change", "comparable", "note"),
    [
        ({"hashes": {"data": "x"}}, "false", "different data"),
        ({"hashes": {"order": "x"}}, "false", "different sample order"),
        ({"effective": {"precision": "bf16"}}, "false", "different precision"),
        ({"effective": {"tf32_matmul": True}}, "false", "different TF32"),
        ({"effective": {"global_batch": 8}}, "false", "different global batch"),
        ({"probes": {"untrained_output": [3.0, 4.01]}}, "false", "different untrained output"),
        ({"probes": {"untrained_output": [3.0, 4.001]}}, "true", ""),
        (
            {"probes": {"untrained_output": None}},
            "",
            "the untrained output was not checked in 1 run",
        ),
        ({"libraries": {"torch": "1", "timm": "5"}}, "true", "different versions of torch (1, 0)"),
        (
            {"usage": {"cpu_share_of_others": 0.5}},
            "true",
            "other programs kept the CPU busy in 1 run",
        ),
        ({"resumes": 2}, "true", "resumed from a checkpoint in 1 run"),
        ({"hardware": {"gpu_busy": True}}, "true", "the GPU was busy at the start in 1 run"),
        (
            {"quality": {"error": "X"}, "clocks": {"total": None}},
            "true",
            "evaluation failed in 1 run",
        ),
        ({"protocol": None}, "true", "older measuring code was used in 1 run"),
        (
            {"clocks": {"train_by_events": 9}},
            "true",
            "device events and the wall clock disagree in 1 run",
        ),
        (
            {"effective": {"device": "cuda", "pinned": False}},
            "true",
            "batches were not pinned in 1 run",
        ),
    ],
)
def test_unlike_runs_are_flagged(change, comparable, note):
    study = made_up.study(repeats=1)
    made_up.record(study)
    made_up.record(study, target="fast", **change)
    row = aggregate(study)["fast"]
    assert (row["comparable"], row["note"]) == (comparable, note)


def test_groups_use_only_the_workloads_that_every_measured_target_finished():
    segmenter = {"task": "segmentation", "model": "unet", "dataset": "digit-masks"}
    workloads = {"a": RESNET, "b": RESNET, "c": RESNET, "d": segmenter}
    study = made_up.study(
        workloads=workloads, targets=dict.fromkeys(["slow", "fast", "small", "away"], ONE_THREAD)
    )
    for name, family, rate in [
        ("a", "CNN", 200),
        ("b", "Transformer", 800),
        ("c", "CNN", 5),
        ("d", "CNN", 1800),
    ]:
        made_up.record(study, name, "slow", effective={"family": family})
        made_up.record(study, name, "fast", rate=rate)
        made_up.record(study, name, "small", status="oom" if name == "c" else "ok")
    aggregate(study)
    rows = [row for row in table("made-up", "groups") if row["target"] == "fast"]
    assert [(row["group"], row["workloads"], row["speedup"]) for row in rows] == [
        ("classification", "2", "4"),
        ("segmentation", "1", "18"),
        ("CNN", "2", "6"),
        ("Transformer", "1", "8"),
    ]


def test_mixed_hardware_under_one_name_is_flagged():
    study = made_up.study(repeats=1)
    for cpu in ("Z9", "Z10"):
        made_up.record(study, hardware={"cpu": cpu})
    assert aggregate(study)["slow"]["note"] == "mixed hardware under one target name"


@pytest.mark.parametrize(
    ("slow", "fast", "is_flagged"),
    [
        ([0.70, 0.71, 0.72], [0.71, 0.72, 0.73], False),
        ([0.70, 0.71, 0.72], [0.75, 0.76, 0.77], True),
        ([0.763] * 3, [0.780] * 3, False),  # equal repeats: within chance on 1,000 samples
        ([0.763] * 3, [0.700] * 3, True),
    ],
)
def test_quality_is_flagged_when_it_differs_by_more_than_the_repeats(slow, fast, is_flagged):
    study = made_up.study()
    for target, rate, scores in [("slow", 100, slow), ("fast", 200, fast)]:
        for top1 in scores:
            made_up.record(
                study, "net", target, rate, quality={"scores": {"top1": top1}, "samples": 1000}
            )
    row = aggregate(study)["fast"]
    assert ("quality differs" in row["note"], row["comparable"]) == (is_flagged, "true")


@pytest.mark.parametrize(
    ("most", "advice"),
    [
        (65, "up to 65 repeats would settle it"),
        (
            12,
            "the runs vary by 5% and the baseline's by 5%, so 12 repeats may not settle it. Make "
            "the runs longer, use a quieter machine, or set 'margin' to 0.13",
        ),
    ],
)
def test_an_inconclusive_interval_says_what_would_settle_it(most, advice):
    """2 × (0.05 × 2.776 / (ln 1.05 / 2))² is 64.7, where 2.776 is Student's t for 4 degrees.

    With ln 1.13 it is 10.3, which is within 12 repeats.
    """
    study = made_up.study(max_repeats=most)
    for noise in (-0.05, 0, 0.05):
        made_up.record(study, rate=100 * np.exp(noise))
        made_up.record(study, target="fast", rate=100 * np.exp(0.05 + noise))
    row = aggregate(study)["fast"]
    assert (row["verdict"], row["note"]) == ("inconclusive", advice)
    assert row["repeats_needed"] == table("made-up", "overall")[0]["repeats_needed"] == "65"


def test_an_average_pairs_runs_by_their_round_whenever_they_were_made():
    """Both workloads follow their round's shift, so the average is as uncertain as each."""
    study = made_up.study(workloads={"a": RESNET, "b": RESNET})
    for name, order in {"a": (1, 2, 3), "b": (3, 1, 2)}.items():
        for repeat in order:
            made_up.record(study, name, "slow", 100, repeat)
            made_up.record(study, name, "fast", 190 + 5 * repeat, repeat)
    one = aggregate(study)["fast"]
    assert float(table("made-up", "overall")[0]["ci_low"]) == pytest.approx(float(one["ci_low"]))


def test_an_average_over_one_closed_workload_is_not_named_after_an_open_one():
    opened = RESNET | {"quality_target": 0.8, "open": {"fast": {"batch_size": 64}}}
    study = made_up.study(workloads={"opened": opened, "net": RESNET}, repeats=1)
    for name, rate in {"opened": 900, "net": 200}.items():
        made_up.record(study, name)
        made_up.record(study, name, "fast", rate)
    aggregate(study)
    assert "2.0× as fast as slow on net" in headlines(study.results)[-1]


def test_two_instruction_sets_under_one_name_are_mixed_hardware():
    study = made_up.study()
    for each in (None, "AVX2", "AVX512"):
        made_up.record(study, hardware={"instruction_set": each})
        assert aggregate(study)["slow"]["comparable"] == str(each != "AVX512").lower()


def test_the_first_releases_language_models_are_not_averaged_as_cnns():
    llama = {"task": "causal-lm", "model": "gpt2", "dataset": "wikitext103"}
    study = made_up.study(workloads={"net": RESNET, "llama": llama}, repeats=1)
    for name in study.workloads:
        for target in study.targets:
            made_up.record(study, name, target, effective={"family": "CNN"})
    aggregate(study)
    families = [row for row in table("made-up", "groups") if row["by"] == "family"]
    assert [(row["group"], row["workloads"]) for row in families] == [("CNN", "1")]


def test_runs_on_different_numbers_of_cores_are_flagged():
    study = made_up.study(repeats=1)
    for threads in (4, 64):
        made_up.record(study, effective={"threads": threads})
    assert aggregate(study)["slow"]["doubts"] == "mixed hardware"


def test_names_that_look_like_values_stay_names():
    study = made_up.study(targets={"4090": ONE_THREAD, "NA": TWO_THREADS})
    aggregate(study)
    assert read_table(study.results, "speedup").target.tolist() == ["4090", "NA"]


def test_the_gains_from_hardware_and_software_multiply():
    aggregate(two_recipes())
    gains = read_table("results/made-up", "gains").set_index(["workload", "target"])
    assert set(gains.index) == {(w, t) for w in ("", "net") for t in ("slow", "fast")}
    assert set(gains.baseline_recipe) == {"stock"}
    assert set(gains.comparable) == {"true"}  # another precision is what a recipe is for
    steps = ["hardware", "software", "combined"]
    assert list(gains.loc[("net", "fast"), steps]) == pytest.approx([2, 3, 6])
    assert list(gains.loc[("net", "slow"), steps]) == pytest.approx([1, 1.5, 1.5])
    assert np.isnan(gains.hardware_low["net", "slow"])
    logs = np.log([600 * 1.01, 600 / 1.01]), np.log([200 * 1.01, 200 / 1.01])
    welch = np.exp(stats.ttest_ind(*logs, equal_var=False).confidence_interval())
    assert list(gains.loc[("net", "fast"), ["software_low", "software_high"]]) == pytest.approx(
        welch
    )


def test_a_hardware_gain_across_precisions_is_not_comparable():
    study = two_recipes()
    made_up.record(study, "net", "fast", 200, 3, "stock", effective={"precision": "bf16"})
    aggregate(study)
    gains = read_table(study.results, "gains").set_index(["workload", "target"])
    assert [gains.comparable["net", target] for target in ("slow", "fast")] == ["true", "false"]


@pytest.mark.parametrize(
    ("effective", "note"),
    [
        ({"processes": 2, "micro_batch": 16}, ""),
        ({"micro_batch": 16}, "different use of micro-batches"),
        ({"compile": True}, "different compilation"),
        ({"data_in": "disk"}, "the data was read from disk in 1 run"),
        ({"compiled_on_the_clock": 2}, "compiled again on the training clock in 1 run"),
    ],
)
def test_what_a_recipe_came_to_on_one_target_only_is_noted(effective, note):
    study, usual = made_up.study(repeats=1), {"global_batch": 32, "micro_batch": 32}
    made_up.record(study, effective=usual)
    made_up.record(study, target="fast", effective=usual | effective)
    assert aggregate(study)["fast"]["note"] == note


@pytest.mark.parametrize(
    ("pause", "note"), [(0.5, []), (9, ["training stalled for a while in 1 run"])]
)
def test_a_run_that_stalled_and_went_on_is_named(pause, note):
    seconds = [step + pause if step > 5 else step for step in range(1, 11)]
    curve = {"curve_steps": list(range(1, 11)), "curve_seconds": seconds, "curve_losses": [1] * 10}
    made_up.record(study := made_up.study(repeats=1), losses=curve)
    aggregate(study)
    assert notes(table("made-up", "speedup")[0]) == note


def test_a_text_has_one_row_for_each_split_and_tokenisation_and_the_newest_run_fills_it():
    work = {"task": "causal-lm", "model": "gpt2", "dataset": "book", "steps": 9}
    workloads = {"short": work | {"sequence_length": 16}, "long": work | {"sequence_length": 32}}
    study = made_up.study(workloads=workloads, datasets={"book": {"path": "book"}})
    for workload, target, samples in [
        ("short", "slow", 80),
        ("short", "fast", 90),
        ("long", "slow", 45),
    ]:
        splits = {"train": {"samples": samples}}
        made_up.record(study, workload, target, dataset={"splits": splits})
    aggregate(study)
    assert [row["samples"] for row in table(study.name, "datasets")] == ["90", "45"]
