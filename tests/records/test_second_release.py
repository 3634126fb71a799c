"""A study of a command and a LoRA workload, as release c98ab8b measured and tabulated it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from made_up import LAPTOP
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.common.files import PROJECT
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import with_targets
from timetrial.records.matching import all_matching
from timetrial.records.staleness import complete_old_records
from timetrial.records.store import read_records
from timetrial.study.loading import load_study
from timetrial.study.recipe import Recipe

FIXTURE = PROJECT / "tests/fixtures/second-release"


@pytest.fixture
def study(in_empty_folder):
    shutil.copytree(FIXTURE / "runs", "results/second/runs")
    for name in ("study.yaml", "train.py"):
        shutil.copy(FIXTURE / name, name)
    return load_study([Path("study.yaml")])


def test_its_records_give_the_same_tables(study):
    stored = read_records(study.runs_dir)
    assert (len(stored.live), stored.damaged) == (8, [])
    write_tables(build_tables(with_targets(study, stored, LAPTOP), stored.live), study.results)
    for path in (FIXTURE / "tables").iterdir():
        then = pd.read_csv(path, dtype=str)
        now = pd.read_csv(study.results / "tables" / path.name, dtype=str)
        if path.stem == "speedup":  # apart from its advice on repeats
            for table in (then, now):
                table["note"] = table.note.str.replace("^[^;]*settle it[^;]*", "", regex=True)
        pd.testing.assert_frame_equal(now.iloc[:, : len(then.columns)], then, obj=path.name)


def test_nothing_is_measured_again(study):
    plan = plan_runs(study, read_records(study.runs_dir), LAPTOP)
    assert (plan.runs, plan.unserved) == ([], {})


def test_a_setting_that_it_took_for_a_secret_is_noted_so_that_a_change_measures_again(study):
    def matching(**env):
        changed = study.model_copy(update={"recipes": {"short": Recipe(env=env)}})
        return len(all_matching(changed, read_records(study.runs_dir).live))

    before = {path: path.read_bytes() for path in study.runs_dir.rglob("*.json")}
    complete_old_records(study, read_records(study.runs_dir))
    assert matching(MAX_TOKEN_LENGTH="8") == matching(MAX_TOKEN_LENGTH="8", HF_TOKEN="x") == 8
    assert matching(MAX_TOKEN_LENGTH="9") == matching() == 0
    assert matching(MAX_TOKEN_LENGTH="8", NUM_KEY_VALUE_HEADS="2") == 0
    assert {path: path.read_bytes() for path in study.runs_dir.rglob("*.json")} == before


def test_its_commands_records_count_whether_writes_are_real_or_not(study):
    real = study.workloads | {"mine": study.workloads["mine"].model_copy(update={"writes": "real"})}
    changed = study.model_copy(update={"workloads": real})
    assert plan_runs(changed, read_records(study.runs_dir), LAPTOP).runs == []
