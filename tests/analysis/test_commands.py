"""What is computed and published from made-up records of commands, and between recipes."""

import re
from itertools import accumulate

import pytest

import made_up
from made_up import ONE_THREAD, RESNET, TWO_PROCESSES
from running import table
from studies import aggregate, publish
from timetrial.planning.plan import plan_runs
from timetrial.publish.text.sentences import headlines
from timetrial.records.store import read_records

MINE = {"command": "python train.py", "steps": 100}
WHOLE = {"script": {"timed_by": "whole", "why_whole": "it did not import torch"}, "samples": None}


def run(study, target="slow", rate=100.0, recipe="tuned", workload="net", **changes):
    fields = {
        "script": {"timed_by": "optimizer", "was_stopped": True, "samples_from": "loader"},
        "dataset": None,
        "quality": {"metric": "", "scores": {}},
        "phases": [{"input": 0, "pauses": 0}],
    }
    return made_up.record(study, workload, target, rate, recipe=recipe, **fields | changes)


def of_commands(**changes):
    return made_up.study(**{"workloads": {"net": MINE}, "repeats": 1} | changes)


def test_a_throughput_has_students_interval():
    study = of_commands(targets={"slow": ONE_THREAD}, repeats=3)
    for rate in (100 / 1.1, 100, 110):
        run(study, rate=rate)
    row, factor = aggregate(study)["slow"], 1.1 ** (4.3027 / 3**0.5)  # t for 2 degrees of freedom
    ends = [float(row[f"samples_per_second_{end}"]) for end in ("low", "high")]
    assert ends == pytest.approx([100 / factor, 100 * factor], rel=1e-4)
    assert headlines(study.results) == [
        "net trains at 100 samples/s on slow (95% interval 78.9–127, 3 runs)."
    ]


@pytest.mark.parametrize(
    ("changes", "comparable", "doubts"),
    [
        ({}, "", "unchecked data"),
        ({"effective": {"precision": None}}, "", "unchecked data"),
        ({"effective": {"precision": "bf16"}}, "false", "different precision; unchecked data"),
        ({"effective": {"global_batch": 64}}, "false", "different global batch; unchecked data"),
        ({"imports": {"train.py": "b"}}, "false", "different files; unchecked data"),
    ],
)
def test_a_commands_ratio_is_unknown_or_not_comparable(changes, comparable, doubts):
    run(study := of_commands(), imports={"train.py": "a"})
    run(study, "fast", 200, **changes)
    row = aggregate(study)["fast"]
    assert (row["speedup"], row["comparable"], row["doubts"]) == ("2", comparable, doubts)
    assert row["scaling"] == "strong"


@pytest.mark.parametrize(("batch", "scaling"), [(64, "weak"), (32, "strong")])
def test_scaling_is_weak_if_the_global_batch_grew_with_the_processes(batch, scaling):
    run(study := of_commands(targets={"slow": ONE_THREAD, "fast": TWO_PROCESSES}))
    run(study, "fast", 150, effective={"processes": 2, "global_batch": batch})
    row = aggregate(study)["fast"]
    assert (row["scaling"], table(study.name, "overall")[0]["scaling"]) == (scaling, scaling)
    assert ("weak scaling" in row["doubts"]) == (scaling == "weak")
    assert table(study.name, "scaling")[0]["efficiency"] == "0.75"


def test_if_one_side_was_timed_whole_both_are_and_nothing_gives_a_throughput():
    study = of_commands(workloads={"net": {"command": "a"}, "other": RESNET})
    run(study, clocks={"train": None, "total": 60}, **WHOLE)
    run(study, "fast", clocks={"train": 1, "total": 20})
    for target, rate in {"slow": 100, "fast": 1200}.items():
        made_up.record(study, "other", target, rate)
    page = publish(study)
    rows = table(study.name, "speedup")[:2]
    assert [(r["speedup"], r["samples_per_second"]) for r in rows] == [("1", ""), ("3", "")]
    assert "timed whole" in rows[1]["doubts"] and "did not import torch" in page
    (overall,) = table(study.name, "overall")
    assert (overall["speedup"], overall["samples_per_second"]) == ("6", "")
    assert not re.search(r"\bnan\b", re.sub(r"base64,[^\"]*", "", page))


def test_the_breakdown_and_the_cause_show_the_wait_for_input_and_the_pauses():
    study, clocks = of_commands(repeats=2), {"startup": 7, "warmup": 3}
    for noise in (1.001, 1 / 1.001):
        run(study, rate=100 * noise, clocks=clocks)
        run(study, "fast", 200 * noise, clocks=clocks, phases=[{"input": 2, "pauses": 0.2}])
    cause = aggregate(study)["fast"]["cause"]
    assert cause == "waiting for input takes 40% of the training time, and 0% on the baseline."
    seconds = {r["phase"]: float(r["seconds"]) for r in table(study.name, "breakdown")[6:]}
    expected = {"start-up": 7, "warm-up": 3, "input wait": 2, "pauses": 0.2, "training": 2.8}
    assert seconds == pytest.approx(expected | {"other": 0}, abs=1e-4)


def test_a_forecast_multiplies_only_the_timed_steps():
    study, clocks = of_commands(forecast=0.1), {"startup": 7, "warmup": 3}
    run(study, purpose={"forecast": 0.1}, clocks=clocks, effective={"steps": 10})
    aggregate(study)
    assert float(table(study.name, "forecast")[0]["projected_hours"]) * 3600 == pytest.approx(110)


def test_with_one_target_the_headline_figure_and_table_compare_the_recipes():
    recipes = {"new": {"python": "b", "env": {"A": "1"}}, "old": {"python": "a"}}
    study = made_up.study(
        targets={"slow": ONE_THREAD}, recipes=recipes, baseline_recipe="old", repeats=2
    )
    for noise in (1.001, 1 / 1.001):
        made_up.record(study, rate=100 * noise, recipe="old", libraries={"torch": "1"})
        new = {"libraries": {"torch": "2"}, "environment": {"A": "1"}}
        made_up.record(study, rate=80 * noise, recipe="new", **new)
    publish(study)
    new, old = table(study.name, "speedup")
    assert [(r["speedup"], r["verdict"], r["doubts"]) for r in (new, old)] == [
        ("0.8", "slower", ""),
        ("1", "", ""),
    ]
    assert headlines(study.results) == [
        "new trains 0.80× as fast as old on net (95% interval 0.80–0.80×). "
        "The recipes differ in torch 2 against 1, A 1 against unset."
    ]
    figure = (study.results / "figures/speedup.svg").read_text(encoding="utf-8")
    assert all(text in figure for text in ("old (baseline)", "0.80×", "new: torch 2 against 1"))
    text = (study.results / "tables/speedup.md").read_text(encoding="utf-8")
    assert re.search(r"speedup over old.*new.*0\.80×.*torch 2 against 1.*old.*baseline", text, re.S)


def counted(study, target="slow", batch=8, samples=None, processes=1, **script):
    """A run of 200 steps in 10 seconds."""
    effective = {"steps": 200, "global_batch": batch, "processes": processes}
    script = {"timed_by": "optimizer", "was_stopped": True, "samples_from": "loader"} | script
    return run(study, target, samples=samples or 200 * batch, effective=effective, script=script)


def test_an_old_record_that_contradicts_itself_still_counts_and_gains_a_doubt():
    counted(study := of_commands(), samples=720, loader_batch=8)
    counted(study, "fast", samples=1580, loader_batch=8)  # with some short batches
    slow, fast = aggregate(study).values()
    assert (slow["samples_per_second"], slow["own_doubts"]) == ("72", "sample count")
    assert "720 samples were counted, but 200 steps of 8 make 1,600" in slow["note"]
    assert fast["own_doubts"] == ""


def test_runs_that_were_counted_otherwise_are_not_averaged_and_their_ratio_is_not_comparable():
    counted(study := of_commands(repeats=2), batch=8)
    counted(study, batch=64, counting=2)
    counted(study, "fast", batch=8)
    slow, fast = aggregate(study).values()
    assert (slow["samples_per_second"], slow["repeats"]) == ("1280", "1")
    assert "1 run with samples counted in another way left out" in slow["note"]
    assert (fast["comparable"], "different counting" in fast["doubts"]) == ("false", True)
    planned = plan_runs(study, read_records(study.runs_dir), made_up.LAPTOP).runs
    assert len(planned) == 4  # no run is added to those that were timed in the first way


def test_runs_that_were_timed_in_the_first_way_count_but_are_never_averaged_with_new_ones():
    def missing():
        runs = plan_runs(study, read_records(study.runs_dir), made_up.LAPTOP).runs
        return sorted(spec.target_name for spec in runs)

    study = of_commands(repeats=2)
    for target, rate in [("slow", 100), ("slow", 100), ("fast", 500)]:
        run(study, target, rate)
    assert missing() == ["fast", "fast"]
    for _ in range(2):
        run(study, "fast", 200, effective={"timing": 2})
    row = aggregate(study)["fast"]
    assert (missing(), row["speedup"], row["repeats"]) == ([], "2", "2")
    assert "different timing" in row["doubts"] and "timed in another way left out" in row["note"]


def test_a_job_in_epochs_takes_the_steps_of_an_epoch_and_the_headline_says_what_was_covered():
    study = of_commands(workloads={"net": MINE | {"job": {"epochs": 90}}})
    epoch = {"steps": 4000, "batches": 4000, "end_seconds": 12, "is_thinned": True}
    counted(study, epoch=epoch)
    counted(study, "fast", epoch={"steps": 4000})
    slow, fast = aggregate(study).values()
    assert (slow["own_doubts"], fast["own_doubts"]) == ("", "part of the job")
    assert [row["hours"] for row in table(study.name, "allocation")] == ["5", ""]
    covered = "200 steps of an epoch of 4,000, and an epoch's end in some runs (12.0 s on average)"
    assert f"The timing covers {covered}." in headlines(study.results)


def test_old_and_new_runs_with_the_same_count_are_averaged():
    counted(study := of_commands(repeats=2))
    counted(study, counting=2)
    row = aggregate(study)["slow"]
    assert (row["repeats"], row["note"]) == ("2", "")


def test_if_one_side_shows_only_steps_both_count_steps():
    counted(study := of_commands(), batch=None, samples=200, samples_from="steps")
    counted(study, "fast", batch=32, samples_from="model", counting=2)
    row = aggregate(study)["fast"]
    assert (row["speedup"], row["own_doubts"]) == ("1", "steps as samples")


def test_processes_with_no_group_get_no_scaling_efficiency():
    counted(study := of_commands(targets={"slow": ONE_THREAD, "fast": TWO_PROCESSES}), counting=2)
    counted(study, "fast", batch=16, processes=2, counting=2, has_group=False)
    row = aggregate(study)["fast"]
    assert (row["comparable"], row["own_doubts"]) == ("false", "separate processes")
    assert table(study.name, "scaling") == []


@pytest.mark.parametrize(
    ("seconds", "note"),
    [
        ([0.02 + 0.001 * n for n in range(60)], "the pace fell from 400 to 100 samples/s"),
        ([0.08] * 30 + [0.04] * 30, "the pace rose from 100 to 200 samples/s"),
        ([0.04] * 15 + [0.08] * 30 + [0.04] * 15, "the pace fell from 200 to 100 samples/s"),
        ([0.04] * 57 + [0.2] * 3, ""),
        ([0.03, 0.06] * 30, ""),
    ],
)
def test_a_change_of_pace_is_a_doubt_with_both_rates(seconds, note):
    ends = list(accumulate(seconds))
    curve = {"curve_steps": list(range(1, 61)), "curve_seconds": ends, "curve_losses": [None] * 60}
    run(study := of_commands(), samples=480, clocks={"train": ends[-1]}, losses=curve)
    row = aggregate(study)["slow"]
    kinds = {"": "", "fell": "trend", "rose": "slow start; trend"}[note[9:13]]
    assert note in row["note"] and row["doubts"] == kinds


def test_a_recipes_key_that_had_no_effect_is_noted():
    study = made_up.study(recipes={"mine": {"shard": True, "channels_last": True}}, repeats=1)
    made_up.record(study, recipe="mine", effective={"channels_last": True})
    assert aggregate(study)["slow"]["note"] == "the recipe's 'shard' has no effect here"
