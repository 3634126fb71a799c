"""A study keeps to the edition of the rules of `tuned` with which it began."""

import pytest

import made_up
from running import notes
from studies import aggregate
from timetrial.common.machine import this_machine
from timetrial.planning.plan import plan_runs
from timetrial.records.store import read_records
from timetrial.study.recipe import RULES

NEWER = {"effective": {"rules": RULES}}


def planned(study):
    return plan_runs(study, read_records(study.runs_dir), this_machine(), "slurm").runs


@pytest.mark.parametrize(
    ("recipe", "changes", "edition"),
    [
        ("tuned", {}, 1),
        ("tuned", {"effective": {"rules": 2}}, 2),
        ("tuned", NEWER, RULES),
        ("stock", {}, RULES),
    ],
)
def test_new_runs_follow_the_rules_of_the_records(recipe, changes, edition):
    study = made_up.study(recipes=["stock", "tuned"])
    assert {spec.rules for spec in planned(study)} == {RULES}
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


def editions(study):
    return {(spec.target_name, spec.repeat): spec.rules for spec in planned(study)}


def test_a_run_that_the_tables_leave_out_is_done_again_under_its_cells_edition():
    study = made_up.study(repeats=3)
    for repeat, changes in enumerate([{}, {}, NEWER], 1):
        made_up.record(study, target="slow", repeat=repeat, **changes)
    made_up.record(study, target="fast", **NEWER)
    assert editions(study) == {("slow", 3): 1, ("fast", 2): RULES, ("fast", 3): RULES}


def test_an_old_record_that_is_merged_in_does_not_hide_a_newer_checkpoint():
    study = made_up.study(repeats=1)
    (fast,) = (spec for spec in planned(study) if spec.target_name == "fast")
    made_up.save(fast.checkpoint, "")
    made_up.record(study, target="slow")
    assert [spec.checkpoint for spec in planned(study)] == [fast.checkpoint]


def test_old_forecasts_do_not_hold_full_runs_to_their_edition():
    study = made_up.study(repeats=1)
    made_up.record(study, target="slow", purpose={"forecast": 0.1})
    assert set(editions(study).values()) == {RULES}


def test_clean_runs_outvote_disturbed_ones_of_another_edition():
    study = made_up.study(repeats=1)
    made_up.record(study, target="slow", rate=100, **NEWER)
    made_up.record(study, target="fast", rate=200, **NEWER)
    for repeat in (1, 2):
        made_up.record(study, target="fast", repeat=repeat, usage={"cpu_share_of_others": 0.9})
    assert float(aggregate(study)["fast"]["speedup"]) == pytest.approx(2)
