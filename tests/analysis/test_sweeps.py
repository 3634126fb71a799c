"""The tables and sentences of sweeps and jobs. The records are made up."""

import re

import numpy as np
import pytest

import made_up
from drawing import figure_function
from made_up import ONE_THREAD, RESNET
from running import table
from studies import aggregate, gpus, publish, without_figures
from timetrial import figures
from timetrial.analysis.gate import EARLY_CONFIDENCE, FEWEST_ROUNDS, MOST_ROUNDS, gate, is_settled
from timetrial.analysis.statistics import best_ratio, mean_ratio
from timetrial.publish.text.sentences import headlines

BERT = {"task": "masked-lm", "model": "bert", "dataset": "shakespeare"}


def filled(rates, workload=RESNET, key="batch_size", fields=lambda value: {}, **changes):
    """Two runs of each point. A rate of None is out of memory."""
    values = list(dict.fromkeys(value for each in rates.values() for value in each))
    workloads = {"net": workload | {"sweep": {key: values}}} | changes.pop("others", {})
    datasets = {"shakespeare": {"path": "text.txt"}}
    study = made_up.study(workloads=workloads, repeats=2, datasets=datasets, **changes)
    for target, by_value in rates.items():
        for value, rate in by_value.items():
            name = f"net+{key}-{value}"
            for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
                more = fields(value) if rate else {"status": "oom", "samples": None}
                made_up.record(study, name, target, (rate or 1) * noise, repeat, **more)
    return study


def column(name, key):
    return [row[key] and float(f"{float(row[key]):.4g}") for row in table("made-up", name)]


def test_a_sweep_has_its_ratios_its_best_points_and_counts_once_in_an_average():
    rates = {"slow": {8: 100, 16: 200, 32: None}, "fast": {8: 200, 16: 590, 32: 600, 64: 500}}
    study = filled(rates, others={"other": RESNET}, show={"labels": {"net": "Net"}})
    for repeat in (1, 2):
        made_up.record(study, "other", "slow", 100 + repeat / 100, repeat)
        made_up.record(study, "other", "fast", 800 + repeat / 100, repeat)
    page = without_figures(publish(study))

    rows = table("made-up", "sweep")
    assert [(row["workload"], row["point"]) for row in rows[:2]] == [
        ("net", "batch_size=8"),
        ("net", "batch_size=16"),
    ]
    assert [row["status"] for row in rows] == ["ok", "ok", "oom", "skipped", *["ok"] * 4]
    assert column("sweep", "speedup") == [1, 2, "", "", 1, 2.95, 3, 2.5]
    assert [row["point"] for row in rows if row["best"] == "true"] == [
        "batch_size=16",
        "batch_size=32",
    ]
    assert [row["doubts"] for row in rows] == [""] * 8
    assert column("overall", "speedup") == [4]  # of 2 and 8
    assert (column("best", "speedup"), table("made-up", "best")[0]["division"]) == ([3], "open")
    for words in (
        "on average over 2 workloads",
        "Best against best (open). fast at batch_size=32 trains Net 3.00× as fast as slow at",
        "It levels off at batch_size=16: no larger value gains over 5%.",
        "It has not levelled off by the largest value that ran.",
        "It runs out of memory at batch_size=32.",
        "not tried, since batch_size=32 ran out of memory",
        "We timed the training of 2 workloads",
    ):
        assert words in page

    tables = (figures.shown_table(study.results, name) for name in ("speedup", "sweep"))
    speed, _ = figure_function("sweep")(*tables).axes
    lines = [line.get_xydata().round().tolist() for line in speed.lines if line.get_ls() == "-"]
    assert lines == [[[8, 100], [16, 200]], [[8, 200], [16, 590], [32, 600], [64, 500]]]
    assert [32, 0.05] in [
        place for each in speed.collections for place in each.get_offsets().tolist()
    ]


def of_a_command(batch, source="loader", **script):
    script = {"timed_by": "optimizer", "samples_from": source, "was_stopped": True, **script}
    effective = {"global_batch": batch, "steps": 10}
    fields = {"script": script | {"counting": 2}, "effective": effective}
    return fields | {"dataset": None, "phases": [{"pauses": 0}]}


@pytest.mark.parametrize(
    ("workload", "key", "fields"),
    [
        (BERT, "sequence_length", lambda length: {"effective": {"sequence_length": length}}),
        (
            {"command": "python a.py {length}"},
            "length",
            lambda n: of_a_command(100, sequence_length=n),
        ),
    ],
)
def test_lengths_of_sequence_are_compared_in_tokens(workload, key, fields):
    aggregate(filled({"slow": {64: 100, 256: 50}}, workload, key, fields))
    assert column("sweep", "speedup")[:2] == [1, 2]
    assert column("sweep", "tokens_per_second")[:2] == [6400, 12800]
    assert [row["best"] for row in table("made-up", "sweep")[:2]] == ["false", "true"]


@pytest.mark.parametrize(
    ("key", "source", "note"),
    [
        ("batch", "steps", 'samples_per_step: "{batch}"'),
        ("seq_len", "loader", "its tokens could not"),
    ],
)
def test_no_point_is_called_the_best_if_its_work_could_not_be_counted(key, source, note):
    script = {"command": f"python a.py {{{key}}}"}
    aggregate(filled({"slow": {8: 100, 16: 60}}, script, key, lambda _: of_a_command(8, source)))
    _, row, *_ = table("made-up", "sweep")
    assert (row["best"], row["comparable"]) == ("", "false")
    assert note in row["note"]


def test_a_falling_line_does_not_level_off_and_each_of_its_jobs_is_named():
    rates = {"slow": {32: 400, 64: 100}, "fast": {32: 800}}
    aggregate(study := filled(rates, RESNET | {"job": {"samples": 10**6}}, "image_size"))
    text = " ".join(headlines(study.results))
    assert "level" not in text
    assert text.count("core-hours") == 3
    assert table("made-up", "best")[0]["doubts"] == "unmeasured points"


@pytest.mark.parametrize(
    ("true", "base"), [([1] * 8, [1]), ([1] * 8, [1] * 8), ([1, 2], [1, 1.02, 1])]
)
def test_best_against_best_allows_for_the_luck_of_the_best(true, base):
    random = np.random.RandomState(0)
    covered = 0
    for _ in range(400):
        sides = [[list(mean * random.lognormal(0, 0.05, 3)) for mean in s] for s in (true, base)]
        ratio = best_ratio(*sides)
        covered += ratio.low <= max(true) / max(base) <= ratio.high
    assert covered >= 0.94 * 400


@pytest.mark.parametrize(("slowdown", "wrong"), [(0.0501, "passed"), (0.0499, "failed")])
def test_stopping_early_keeps_the_gate_honest_at_its_very_limit(slowdown, wrong):
    random = np.random.RandomState(1)
    mistakes = 0
    for _ in range(400):
        old, new = random.lognormal(0, 0.03, (2, MOST_ROUNDS)) / [[1], [1 + slowdown]]
        for rounds in range(FEWEST_ROUNDS, MOST_ROUNDS + 1):
            pairs = [(new[:rounds], old[:rounds])]
            if is_settled(mean_ratio(pairs, confidence=EARLY_CONFIDENCE), 0.05, 0.05):
                break
        mistakes += gate(mean_ratio(pairs), 0.05) == wrong
    assert mistakes <= 0.045 * 400  # 2.5% without the early looks


@pytest.mark.parametrize(
    "job", [{"samples": "23,040,000"}, {"steps": 720_000}, {"epochs": 36_000, "runs": 10}]
)
def test_a_job_of_any_length_gives_hours_on_devices_and_nodes(job):
    """An epoch is two batches of 32, since the last 16 of the 80 samples are left out."""
    targets = {"slow": ONE_THREAD, "gpus": {"device": "cuda", "processes": 4, "nodes": 2}}
    targets["gpus"]["price_per_hour"] = 3
    study = made_up.study(workloads={"net": RESNET | {"job": job}}, targets=targets, repeats=2)
    on_gpus = {"hardware": {"gpus": ["A100"] * 4}, "effective": {"processes": 8, "device": "cuda"}}
    for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
        made_up.record(study, "net", "gpus", 640 * noise, repeat, **on_gpus)
    made_up.record(study, "net", "slow", 64, purpose={"forecast": 0.1}, effective={"steps": 9})
    publish(study)
    keys = ("hours", "device_hours", "node_hours", "cost", "hours_low", "node_hours_high")
    assert [column("allocation", key) for key in keys] == [
        [100, 10],
        [100, 80],
        [100, 20],
        ["", 30],
        ["", 9.874],  # Student's t is 12.7
        ["", 20.26],
    ]
    assert "from forecast runs" in table("made-up", "allocation")[0]["note"]
    paragraph = (study.results / "tables/allocation-paragraph.tex").read_text()
    assert "We request 120 core-hours." in paragraph
    assert (
        r"instead request 96 GPU-hours. That is the training time plus a margin of 20\%"
        in paragraph
    )
    assert "needs 80 GPU-hours (95% interval 79–81, 2 runs)" in str(
        headlines(study.results)
    ).replace(".0", "")
    assert re.search(r"Node-hours", (study.results / "tables/allocation.tex").read_text())


def test_samples_that_could_not_be_counted_give_no_hours():
    study = made_up.study(workloads={"net": {"command": "python a.py", "job": {"samples": 9}}})
    made_up.record(study, **of_a_command(None, "steps"))
    aggregate(study)
    row = table("made-up", "allocation")[0]
    assert (row["hours"], "could not be counted" in row["note"]) == ("", True)
    assert not [line for line in headlines(study.results) if "-hours" in line]


def test_scaling_has_a_row_for_one_device_and_an_ideal_line():
    study = gpus({"a": 100, "ax2": 180, "ax4": 300})
    publish(study)
    lines = (study.results / "tables/scaling.md").read_text().splitlines()[4:]
    assert [line.split(" | ")[1:3] for line in lines] == [
        ["a", "1 GPU"],
        ["ax2", "2 GPUs"],
        ["ax4", "4 GPUs"],
    ]
    tables = (figures.shown_table(study.results, name) for name in ("speedup", "scaling"))
    (axes,) = figure_function("scaling")(*tables).axes
    measured, ideal = (line.get_xydata().round(3).tolist() for line in axes.lines[:2])
    assert (measured, ideal) == ([[1, 1], [2, 1.8], [4, 3]], [[1, 1], [2, 2], [4, 4]])
    assert [text.get_text() for text in axes.texts] == ["90%", "75%"]
