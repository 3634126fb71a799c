"""Only today's rules of `tuned` run. Older records count, and are never averaged with new ones."""

import pytest

import made_up
from running import notes, table
from studies import aggregate
from timetrial.common.machine import this_machine
from timetrial.planning.plan import plan_runs
from timetrial.records.protocol import RULES
from timetrial.records.store import read_records

OLDER = {"effective": {"rules": 2}}


def planned(study):
    runs = plan_runs(study, read_records(study.runs_dir), this_machine(), "slurm").runs
    return sorted((spec.target_name, spec.repeat) for spec in runs)


def test_a_complete_combination_stays_with_a_note_and_an_incomplete_one_starts_again():
    study = made_up.study(repeats=2)
    for repeat in (1, 2):
        made_up.record(study, target="slow", repeat=repeat, **OLDER)
    made_up.record(study, target="fast", **OLDER)
    assert planned(study) == [("fast", 1), ("fast", 2)]
    assert "measured under edition 2 of the rules of tuned" in notes(aggregate(study)["slow"])
    made_up.record(study, target="fast", effective={"rules": RULES})
    assert planned(study) == [("fast", 2)]


def test_merged_runs_of_two_editions_are_never_averaged():
    study = made_up.study()
    for repeat in (1, 2, 3):
        made_up.record(study, target="slow", rate=100 + repeat, repeat=repeat)
        made_up.record(study, target="fast", rate=200 + 2 * repeat, repeat=repeat)
    made_up.record(study, target="fast", rate=900, repeat=4, **OLDER)
    row = aggregate(study)["fast"]
    assert (float(row["speedup"]), row["comparable"]) == (pytest.approx(2), "true")
    assert "1 run under other rules of tuned left out" in notes(row)


@pytest.mark.parametrize(
    ("recipe", "effective"),
    [("tuned", {"rules": 2}), ({"mine": {"base": "stock", "fast_layers": True}}, {"rules": None})],
)
def test_targets_under_two_editions_are_not_comparable(recipe, effective):
    study = made_up.study(repeats=1, recipes=[recipe])
    (name,) = study.recipes
    made_up.record(study, target="slow", recipe=name, effective={"fast_layers": True} | effective)
    made_up.record(study, target="fast", recipe=name, effective={"fast_layers": True})
    row = aggregate(study)["fast"]
    assert (row["comparable"], row["doubts"]) == ("false", "different rules of tuned")


@pytest.mark.parametrize(("seconds", "total"), [(200, 210), (100, pytest.approx(120, abs=1))])
def test_totals_with_and_without_a_long_runs_last_checkpoint_are_never_averaged(seconds, total):
    study = made_up.study(repeats=2, recipes=["stock"], targets={"slow": made_up.ONE_THREAD})
    for repeat, (rules, more) in enumerate([(None, 30), (RULES, 10)], 1):
        clocks = {"train": seconds, "total": seconds + more}
        changes = {"clocks": clocks, "effective": {"rules": rules}}
        made_up.record(study, target="slow", recipe="stock", repeat=repeat, **changes)
    aggregate(study)
    (row,) = table(study.name, "speedup")
    assert (float(row["total_seconds"]), row["repeats"]) == (total, "2")
    assert ("different total clocks" in row["doubts"]) == (seconds == 200)
    assert planned(study) == []


def test_one_new_run_does_not_displace_a_complete_older_combination():
    study = made_up.study(repeats=2, targets={"slow": made_up.ONE_THREAD})
    for repeat in (1, 2):
        made_up.record(study, target="slow", rate=100, repeat=repeat, **OLDER)
    made_up.record(study, target="slow", rate=900)
    assert (planned(study), aggregate(study)["slow"]["samples_per_second"]) == ([], "100")
