import re
from pathlib import Path

import pytest

import made_up
from made_up import ONE_THREAD, RESNET, TINY_VIT
from running import command, in_each_rank, write_study
from timetrial.commands.status import status
from timetrial.records.crash import Crash
from timetrial.records.matching import cell_fingerprint
from timetrial.running.run import last_crash
from timetrial.running.work import state_folder
from timetrial.study.spec import checkpoint_folder


def check(workloads, *words, **options):
    targets = {"here": ONE_THREAD, "away": {"device": "cuda", "expect": "H9000"}}
    file = write_study({"name": "c", "workloads": workloads, "targets": targets}, from_nothing=True)
    return command("timetrial", "check", *words, "--configfile", file, **options).stdout


@pytest.mark.slow
def test_a_check_takes_a_few_steps_prints_the_hours_and_records_nothing():
    output = check({"long": TINY_VIT | {"steps": 10**7}}, "here")
    assert re.search(r"long +here +tuned +3 +[\d.]+ hours", output)
    assert re.search(r"here needs about [\d.]+ hours.*\nThe check passed", output)
    assert [path.name for path in Path("results").glob("*/*")] == ["datasets"]


@pytest.mark.slow
def test_a_check_names_each_problem():
    full_disk = in_each_rank(
        "import shutil, types; wrap(shutil, 'disk_usage', lambda *_: types.SimpleNamespace(free=0))"
    )
    workloads = {"small": TINY_VIT, "huge": TINY_VIT | {"model_args": {"mlp_ratio": 1e11}}}
    output = check(workloads, env=full_disk, ok=False)
    assert "the check found 3 problems" in output
    assert "away cannot run here" in output
    assert "huge on here (tuned) ran out of memory" in output
    assert "there is no room for checkpoints" in output


def test_status_gives_each_state_with_its_reason():
    names = ["done", "old", "small", "crashy", "paused", "new"]
    targets = dict.fromkeys(names, ONE_THREAD) | {"away": ONE_THREAD | {"expect": "H9000"}}
    study = made_up.study(workloads={"net": RESNET}, targets=targets, repeats=1)
    made_up.record(study, target="done")
    made_up.record(study, target="old", protocol=None)
    made_up.record(study, target="small", status="oom")
    crashy, paused = ("net", "crashy", "tuned"), ("net", "paused", "tuned")
    crash = Crash(run="", reason="it was killed", log="a.log").model_dump()
    made_up.save(
        last_crash(state_folder(study.name), crashy, cell_fingerprint(study, crashy)), crash
    )
    made_up.save(
        checkpoint_folder(study.runs_dir, paused) / f"{cell_fingerprint(study, paused)}-r1.pt", ""
    )
    rows = [" ".join(line.split()[1:]) for line in status(study).splitlines()[1:8]]
    assert rows[:6] == [
        "done tuned 1 of 1 measured",
        "old tuned 1 of 1 stale the measuring code has changed since 1 run",
        "small tuned 1 of 1 failed out of memory in 1 run",
        "crashy tuned 0 of 1 failed it was killed (log: a.log)",
        "paused tuned 0 of 1 missing under way or interrupted, with a checkpoint",
        "new tuned 0 of 1 missing not run yet with these settings",
    ]
    assert rows[6].startswith("away tuned 0 of 1 missing it expects 'H9000'")
