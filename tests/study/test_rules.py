"""A study keeps to the edition of the rules of `tuned` with which it began."""

import pytest

import made_up
from running import notes
from studies import aggregate
from timetrial.common.machine import this_machine
from timetrial.records.store import read_records
from timetrial.study.plan import plan_runs

NEWER = {"effective": {"rules": 2}}


def planned(study):
    return plan_runs(study, read_records(study.runs_dir), this_machine(), "slurm").runs


@pytest.mark.parametrize(
    ("recipe", "changes", "edition"), [("tuned", {}, 1), ("tuned", NEWER, 2), ("stock", {}, 2)]
)
def test_new_runs_follow_the_rules_of_the_records(recipe, changes, edition):
    study = made_up.study(recipes=["stock", "tuned"])
    assert {spec.rules for spec in planned(study)} == {2}
    made_up.record(study, recipe=recipe, **changes)
    assert {spec.rules for spec in planned(study)} == {edition}


def test_a_checkpoint_of_the_first_rules_is_found_before_any_record_exists():
    first = planned(study := made_up.study())[0]
    path = made_up.save(first.checkpoint.with_name(f"{first.fingerprint}-r1.pt"), "")
    assert planned(study)[0].checkpoint == path


def test_merged_runs_of_two_editions_are_never_averaged():
    study = made_up.study()
    for repeat in (1, 2, 3):
        made_up.record(study, target="slow", rate=100 + repeat, repeat=repeat)
        made_up.record(study, target="fast", rate=200 + 2 * repeat, repeat=repeat)
    made_up.record(study, target="fast", rate=900, repeat=4, **NEWER)
    row = aggregate(study)["fast"]
    assert (float(row["speedup"]), row["comparable"]) == (pytest.approx(2), "true")
    assert "1 run under other rules of tuned left out" in notes(row)


def test_targets_under_two_editions_are_not_comparable():
    made_up.record(study := made_up.study(repeats=1), target="slow")
    made_up.record(study, target="fast", **NEWER)
    row = aggregate(study)["fast"]
    assert (row["comparable"], notes(row)[0]) == ("false", "different rules of tuned")
