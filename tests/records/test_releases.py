"""Studies as each release measured and tabulated them: the same numbers, and nothing to redo."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from made_up import LAPTOP, save
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.common.files import PROJECT
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import with_targets
from timetrial.records.matching import all_matching
from timetrial.records.store import read_records
from timetrial.study.held_secrets import with_held_secrets
from timetrial.study.loading import load_study
from timetrial.study.recipe import Recipe

FIXTURES = PROJECT / "tests/fixtures"
TEXT = ["note", "doubts", "own_doubts", "cause"]  # which later releases may add to
NOTES = ["note", "paper_note"]  # these name the edition of the rules, once it is an older one
# An average's interval could be too narrow, and its throughput was a mean over unlike samples.
OF_AVERAGES = ["ci_low", "ci_high", "repeats_needed", "advice"]
OF_AVERAGES += ["samples_per_second", "baseline_samples_per_second"]


def opened(release):
    if release == "first":  # it measured the example study
        shutil.copytree(FIXTURES / "first-release/runs", "results/example/runs")
        return load_study([PROJECT / "config/example.yaml"])
    shutil.copytree(FIXTURES / f"{release}-release/runs", f"results/{release}/runs")
    for name in ("study.yaml", "train.py"):
        shutil.copy(FIXTURES / f"{release}-release" / name, name)
    return load_study([Path("study.yaml")])


def tables_of(study):
    stored = read_records(study.runs_dir)
    assert stored.damaged == []
    write_tables(build_tables(with_targets(study, stored, LAPTOP), stored.live), study.results)
    return lambda name: pd.read_csv(study.results / "tables" / name, dtype=str)


@pytest.mark.parametrize("release", ["second", "third"])
def test_the_records_give_the_same_tables(release):
    now = tables_of(opened(release))
    for path in (FIXTURES / f"{release}-release/tables").iterdir():
        then = pd.read_csv(path, dtype=str)
        corrected = TEXT if release == "second" else NOTES
        if path.stem in ("overall", "groups"):
            corrected = corrected + OF_AVERAGES
        if path.stem == "gains":  # its first row is an average
            then = then[then.workload.notna()]
        kept = then.columns.drop(corrected, errors="ignore")
        assert list(now(path.name))[: len(then.columns)] == list(then)
        pd.testing.assert_frame_equal(
            now(path.name).loc[then.index, kept], then[kept], obj=path.name
        )


def test_the_first_releases_records_give_its_tables():
    now = tables_of(opened("first"))
    for path in (FIXTURES / "released-tables").iterdir():
        then = pd.read_csv(path, dtype=str)
        corrected = [] if path.stem == "datasets" else ["repeats_needed", "note", "cause"]
        if path.stem in ("overall", "groups"):
            corrected += OF_AVERAGES
        kept = then.columns.drop(corrected, errors="ignore")
        assert list(now(path.name))[: len(then.columns)] == list(then)
        pd.testing.assert_frame_equal(now(path.name)[kept], then[kept], obj=path.name)


@pytest.mark.parametrize("release", ["first", "second", "third"])
def test_nothing_is_measured_again(release):
    study = with_held_secrets(opened(release))
    assert plan_runs(study, read_records(study.runs_dir), LAPTOP, "slurm").runs == []


@pytest.mark.parametrize("release", ["second", "third"])
def test_a_commands_records_count_whether_writes_are_real_or_not(release):
    study = opened(release)
    study.workloads["mine"] = study.workloads["mine"].model_copy(update={"writes": "real"})
    assert plan_runs(study, read_records(study.runs_dir), LAPTOP).runs == []


def test_a_setting_that_was_taken_for_a_secret_is_in_doubt_unless_a_file_beside_it_has_it():
    study = opened("second")

    def matching(**env):
        changed = study.model_copy(update={"recipes": {"short": Recipe(env=env)}})
        return len(all_matching(changed, read_records(study.runs_dir).live))

    assert tables_of(study)("speedup.csv").doubts.str.contains("unchecked settings").all()
    for path in study.runs_dir.rglob("*.json"):
        save(path.with_suffix(".variables"), {"MAX_TOKEN_LENGTH": "8"})
    assert not tables_of(study)("speedup.csv").doubts.str.contains("unchecked settings").any()
    assert matching(MAX_TOKEN_LENGTH="8") == matching(MAX_TOKEN_LENGTH="8", HF_TOKEN="x") == 8
    assert matching(MAX_TOKEN_LENGTH="9") == matching() == 0
    assert matching(MAX_TOKEN_LENGTH="8", NUM_KEY_VALUE_HEADS="2") == 0


def test_the_h200s_runs_with_a_slow_start_gain_that_doubt():
    shutil.copytree(FIXTURES / "h200/runs", "results/h200/runs")
    runs = tables_of(load_study([FIXTURES / "h200/study.yaml"]))("runs.csv")
    doubted = runs[runs.doubts.str.contains("slow start", na=False)]
    assert set(doubted.recipe) == {"stock"}
    assert sorted(doubted.workload) == ["fasterrcnn", "resnet50", "segformer"]
