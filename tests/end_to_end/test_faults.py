"""Faults, injected for real. None may lose a record, hang, leave a process or change a number."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch

import made_up
from made_up import ONE_THREAD, TWO_PROCESSES, class_folders, flip_a_bit, save
from running import (
    SNAKEMAKE,
    command,
    environment,
    in_every_python,
    long,
    needs_two_cores,
    run,
    snakemake,
    table,
    write_spec,
    write_study,
)
from timetrial.records.store import read_record, read_records

pytestmark = [needs_two_cores, pytest.mark.slow]

# The file `fault.py`, if there is one, runs in each training pass.
MODEL = """
import os, time, torch
from pathlib import Path
class Net(torch.nn.Sequential):
    passes = 0
    def forward(self, x):
        self.passes += 1
        if self.training and Path("fault.py").exists():
            exec(Path("fault.py").read_text(), globals(), {"step": self.passes, "x": x})
        return super().forward(x)
def build(classes):
    return Net(torch.nn.Flatten(), torch.nn.Dropout(0.2), torch.nn.Linear(192, classes))
"""
NET = {"task": "classification", "model": "net.py:build", "dataset": "pets", "image_size": 8}
NET |= {"batch_size": 4, "steps": 60}
PETS = {"dataset": {"path": "pets"}}
STUDY = {"name": "s", "repeats": 1, "probes": False, "datasets": {"pets": {"path": "pets"}}}
STUDY |= {"workloads": {"net": NET}, "targets": {"one": ONE_THREAD}}
TABLES = "results/s/tables/runs.csv", "--configfile", "study.yaml"


@pytest.fixture(autouse=True)
def model_and_data(in_empty_folder):
    save("net.py", MODEL)
    class_folders("pets", {"train": {"cat": 6, "dog": 6}, "val": {"cat": 2, "dog": 2}})
    write_study(STUDY)


def ours():
    """The living processes that this test started: they work in its folder."""
    found = psutil.process_iter(["cwd", "status"])
    here = (p for p in found if p.info["cwd"] and Path(p.info["cwd"]).is_relative_to(Path.cwd()))
    return [p for p in here if p.pid != os.getpid() and p.info["status"] != "zombie"]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, [process.cmdline() for process in ours()]
        time.sleep(0.1)


def start(*words, env=None):
    with Path("output.txt").open("a") as output:
        return subprocess.Popen(
            list(map(str, words)),
            env=environment(env),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def start_study(env=None):
    return start(*SNAKEMAKE, "--cores", "all", "--configfile", "study.yaml", env=env)


def result(record):
    return record.losses.first, record.losses.curve_losses, record.quality, record.hashes


def test_a_loss_that_turns_nan_is_recorded_and_gives_no_speed():
    save("fault.py", "if step > 20: x.mul_(float('nan'))")
    record = run(NET, ONE_THREAD, **PETS)
    assert (record.status, record.samples_per_second, record.losses.last) == (
        "diverged",
        None,
        None,
    )
    assert record.losses.first[0] > 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.kill(os.getpid(), 9)", "Error: "),
        ("os.kill(os.getpid(), 19)", "no progress while training"),
        ("os.kill(os.getppid(), 9); time.sleep(999)", "it was killed"),
    ],
    ids=["dies", "hangs", "loses torchrun"],
)
def test_a_rank_that_fails_ends_the_run(fault, message):
    save("fault.py", f"if step > 20 and os.environ['RANK'] == '1': {fault}")
    spec = write_spec(NET, TWO_PROCESSES, stall_minutes=0.15, **PETS)
    assert message in command("timetrial", "run", spec, ok=False).stdout.splitlines()[-1]
    assert (ours(), list(Path().glob("runs/**/*.json"))) == ([], [])


def test_no_rank_or_loader_worker_outlives_a_killed_launcher():
    save("fault.py", "if step > 20: open('stuck', 'w'); time.sleep(999)")
    recipe = {"recipe": "mine", "recipe_settings": made_up.WITH_WORKERS}
    with start("timetrial", "run", write_spec(NET, TWO_PROCESSES, **PETS, **recipe)) as launcher:
        until(Path("stuck").exists)
        assert len(ours()) == 7  # the launcher, its watchdog, torchrun, two ranks, two workers
        launcher.kill()
    until(lambda: not ours(), 30)


@pytest.mark.parametrize(("step", "records"), [(20, 0), (65, 1)], ids=["training", "probing"])
def test_a_killed_snakemake_or_job_leaves_no_process_and_loses_no_finished_run(step, records):
    write_study(STUDY | {"probes": True})
    save("fault.py", f"if step > {step}: open('stuck', 'w'); time.sleep({999 if records else 1})")
    with start_study() as call:
        until(Path("stuck").exists)
        for job in (
            p for p in ours() if records and "timetrial.pipeline.stages.measure" in p.cmdline()
        ):
            job.kill()
        call.kill()
    until(lambda: not ours(), 20)
    assert len(read_records(Path("results/s/runs")).live) == records
    assert len(list(Path("results").rglob("*.pt"))) == 1 - records


def test_damage_to_a_checkpoint_a_store_and_a_record_changes_no_number():
    snakemake(*TABLES)
    (first,) = (stored := read_records(Path("results"))).live
    path = stored.paths[first.run_id]
    path.write_text(damaged := path.read_text().replace('"samples": 240', '"samples": 840'))
    save("fault.py", "if step == 30: os.kill(os.getpid(), 15)")
    assert "stopped after step" in snakemake(*TABLES, ok=False).stdout
    Path("fault.py").unlink()
    (checkpoint,) = Path("results").rglob("*.pt")
    weights = torch.load(checkpoint)["model"]["model.2.weight"].numpy().tobytes()
    checkpoint.write_bytes(checkpoint.read_bytes().replace(weights, weights[::-1]))
    flip_a_bit(next(Path("data").rglob("images")))
    assert "is damaged, and is made again" in snakemake(*TABLES).stdout
    (second,) = read_records(Path("results")).live
    assert (result(second), second.resumes) == (result(first), 0)
    assert [row["samples"] for row in table("s", "runs")] == ["240"]
    assert path.read_text() == damaged
    assert str(path) in command("timetrial", "status", *TABLES[1:]).stdout


@contextmanager
def small_disk(folder):
    Path(folder).mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        assert not os.environ.get("CI")
        pytest.skip("mounting a small disk needs root on Linux")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_disk_that_fills_up_during_a_run_costs_no_measurement(monkeypatch):
    with small_disk("disk"), monkeypatch.context() as patch:
        command("cp", "-r", "pets", "net.py", "disk")
        patch.chdir("disk")
        write_study(STUDY | {"repeats": 2, "checkpoint_minutes": 0.001})
        save("fault.py", "time.sleep(0.01)\nif step == 20: os.system('cat /dev/zero >> filler')")
        Path("tmp").mkdir()
        # The space that the first run had reserved may be enough for the rest of the study.
        done = snakemake(*TABLES, env={"TMPDIR": str(Path("tmp").absolute())}, ok=None)
        assert ("make room" in done.stdout.lower()) == bool(done.returncode), done.stdout
        assert Path("filler").stat().st_size > 2**20
        (first, *_) = read_records(Path("results")).live
        for name in ("fault.py", "filler"):
            Path(name).unlink()
        snakemake(*TABLES)
        stored = read_records(Path("results/s/runs"))
        assert (stored.live[0], stored.damaged, ours()) == (first, [], [])
        assert list(map(result, stored.live)) == [result(first)] * 2


def test_a_record_that_cannot_be_saved_is_rescued():
    save("fault.py", "if step == 20: open('runs', 'w')")
    output = command(
        "timetrial",
        "run",
        write_spec(NET, ONE_THREAD, **PETS),
        env={"TMPDIR": str(Path.cwd())},
        ok=False,
    )
    assert read_record(Path(re.search(r"move (.*) to", output.stdout)[1])).status == "ok"


def test_a_second_call_is_refused_and_another_study_waits_its_turn():
    save(
        "fault.py",
        "while step > 5 and not Path('go').exists(): open('training', 'w'); time.sleep(0.1)",
    )
    other = write_study(STUDY | {"name": "other"}, "other.yaml")
    with start(*SNAKEMAKE, "--cores=all", *TABLES) as first:
        until(Path("training").exists)
        refusal = snakemake(*TABLES, ok=False).stdout
        assert "digraph" in snakemake(*TABLES, "--dag").stdout
        assert "runs.csv" in snakemake(*TABLES, "--summary").stdout
        with start(
            *SNAKEMAKE, "--cores=all", "results/other/tables/runs.csv", "--configfile", other
        ) as second:
            try:
                until(lambda: "waiting for another" in Path("output.txt").read_text())
            finally:
                Path("go").touch()
    assert "another call is running the study 's'" in refusal
    assert (first.returncode, second.returncode) == (0, 0)
    one, two = read_records(Path("results")).live
    assert (two.started - one.started).total_seconds() >= one.clocks.total


# The process that is about to put one of its files in place kills Snakemake, and then itself.
KILL_IN_STAGE = """
def hook(event, details):
    is_job = "timetrial.pipeline.stages." + {stage!r} in sys.orig_argv
    is_job = is_job and event in ("os.rename", "os.link")
    if is_job or (event == "open" and str(details[0]).endswith("figures/" + {stage!r})):
        planted()
        os.killpg(int(open({pid!r}).read()), 9)
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    "stages",
    [
        ["measure", "aggregate"],
        long(["download", "collect", "learning.svg", "report"]),
    ],
    ids=["some", "the others"],
)
def test_a_kill_in_every_stage_and_the_same_command_finishes(stages):
    shutil.make_archive("pets", "zip", "pets")
    write_study(STUDY | {"datasets": {"pets": {"path": "pets.zip"}}})
    for stage in stages:
        hook = KILL_IN_STAGE.format(stage=stage, pid=str(Path("pid").absolute()))
        with start_study(in_every_python(hook)) as call:
            save("pid", str(call.pid))
        assert call.returncode == -signal.SIGKILL, Path("output.txt").read_text()
        until(lambda: not ours(), 30)
    snakemake(*TABLES[1:])
    assert "follows from 1 record" in command("timetrial", "verify", *TABLES[1:]).stdout
    assert Path("results/s/figures/learning.svg").read_text().endswith("</svg>\n")


@pytest.mark.long
def test_thirty_kills_at_random_moments_end_in_a_complete_and_correct_study():
    targets = {"one": ONE_THREAD, "ddp": TWO_PROCESSES}
    unbroken = {name: result(run(NET, target, **PETS)) for name, target in targets.items()}
    write_study(STUDY | {"targets": targets, "repeats": 2, "checkpoint_minutes": 0.004})
    save("fault.py", "time.sleep(0.04)\nif step > 5: open('training', 'w')")
    dice, call, kills, seen = random.Random(0), None, 0, {}
    while kills < 30:
        if call is None or call.poll() is not None:
            until(lambda: not ours(), 60)
            seen |= {
                path: path.read_bytes()
                for path in Path("results/s/runs").rglob("*.json")
                if path not in seen
            }
            Path("results/s/report.html").unlink(missing_ok=True)  # so that there is always work
            call = start_study()
            time.sleep(dice.uniform(0, 4))
        if in_training := kills % 4 == 3:  # or nearly all would fall into start-up
            Path("training").unlink(missing_ok=True)
            until(lambda call=call: Path("training").exists() or call.poll() is not None)
        time.sleep(dice.uniform(0, 1 if in_training else 4))
        if victims := sorted(ours(), key=psutil.Process.create_time):
            everyone, index = dice.random() < 0.1, -1 - int(dice.random() ** 3 * len(victims))
            for victim in victims if everyone else [victims[index]]:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            kills += 1
            time.sleep(0.1)
    call.wait(600)
    until(lambda: not ours(), 60)
    snakemake(*TABLES[1:])
    stored = read_records(Path("results/s/runs"))
    assert sorted((r.target, r.repeat) for r in stored.live) == [
        (t, n) for t in ("ddp", "one") for n in (1, 2)
    ]
    for record in stored.live:
        assert result(record) == unbroken[record.target]
        assert record.samples == 240
        assert record.clocks.train >= 60 * 0.04
    assert (stored.damaged, {path: path.read_bytes() for path in seen}) == ([], seen)
    assert "follows from 4 records" in command("timetrial", "verify", *TABLES[1:]).stdout
    print("resumes:", [record.resumes for record in stored.live])
