import re
from pathlib import Path

import pytest

import made_up
from commands import command, in_every_python, write_study
from made_up import ONE_THREAD, RESNET, TINY_VIT
from timetrial.analysis.projection import projected_seconds
from timetrial.pipeline.scratch import Scratch, crash_file
from timetrial.pipeline.status import status
from timetrial.study.crash import Crash
from timetrial.study.plan import cell_fingerprint
from timetrial.study.spec import checkpoint_folder


def check(workloads, *words, **options):
    targets = {"here": ONE_THREAD, "away": {"device": "cuda", "expect": "H9000"}}
    file = write_study({"name": "c", "workloads": workloads, "targets": targets})
    return command("timetrial", "check", *words, "--configfile", file, **options).stdout


def test_a_check_takes_a_few_steps_prints_the_hours_and_records_nothing():
    output = check({"long": TINY_VIT | {"steps": 10**7}}, "here")
    assert re.search(r"long +here +tuned +3 +[\d.]+ hours", output)
    assert re.search(r"here needs about [\d.]+ hours.*\nThe check passed", output)
    assert [path.name for path in Path("results").glob("*/*")] == ["datasets"]


def test_a_check_names_each_problem():
    full_disk = in_every_python(
        "import shutil, sys, types\n"
        "if 'timetrial.measure' in sys.orig_argv:\n"
        "    shutil.disk_usage = lambda _: types.SimpleNamespace(free=0)"
    )
    workloads = {"small": TINY_VIT, "huge": TINY_VIT | {"model_args": {"mlp_ratio": 1e11}}}
    output = check(workloads, env=full_disk, ok=False)
    assert "the check found 3 problems" in output
    assert "away cannot run here" in output
    assert "huge on here (tuned) ran out of memory" in output
    assert "there is no room for checkpoints" in output


def test_the_projection_scales_each_clock_by_its_own_share():
    trial = made_up.record(
        made_up.study(),
        clocks={"startup": 5, "warmup": 2, "train": 10, "evaluation": 1, "checkpoint": 3},
        effective={"steps": 1200, "global_batch": 100},
        quality={"samples": 5},
    )
    # 120,000 samples at 100 a second, three checkpoints, and four times the samples scored.
    assert projected_seconds(trial, checkpoint_minutes=10) == pytest.approx(7 + 1200 + 3 * 3 + 4)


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
        crash_file(Scratch.root(study.name), crashy, cell_fingerprint(study, crashy)), crash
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
