"""`timetrial compare` on commands and revisions. The script's pace is known, and needs no torch."""

import csv
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from made_up import save
from repositories import PACED, PROGRESS, commit, contents
from running import command, environment, snakemake, table
from scripts import torch_script
from timetrial.common.git import git
from timetrial.records.store import read_records

QUICK = ["--progress", PROGRESS, "--steps=30", "--warmup-steps=2", "--config=disturbed=keep"]


def compare(*words, **options):
    return command("timetrial", "compare", *words, ok=None, **options)


def rows(path="out.csv"):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def two_commits(folder=Path()):
    old = commit({"train.py": PACED, "settings.py": "PACE = 0.01"}, "v1", folder)
    return old, commit({"settings.py": "PACE = 0.02"}, folder=folder)


@pytest.mark.slow
def test_a_slower_commit_fails_the_gate_and_the_repository_is_untouched(tmp_path, monkeypatch):
    repository = tmp_path / "a repository"
    old, new = two_commits(repository)
    monkeypatch.chdir(repository)
    save("settings.py", "PACE = 'stashed'")
    git(Path(), "-c", "user.name=test", "-c", "user.email=test@example.org", "stash")
    save("settings.py", "PACE = 'staged'")
    git(Path(), "add", "settings.py")
    before = contents()
    files = ["--csv", tmp_path / "out.csv", "--markdown", tmp_path / "out.md"]

    done = compare(
        "--fail-if-slower=5%", *files, *QUICK, "--revisions=v1,main", "--", "python", "train.py"
    )

    assert done.returncode == 3, done.stdout
    assert "Uncommitted changes are not measured" in done.stdout
    assert contents() == before
    assert git(Path(), "status", "--porcelain") == "M  settings.py\n"
    (row,) = rows(tmp_path / "out.csv")
    assert float(row["speedup"]) == pytest.approx(0.5, rel=0.1)
    assert (row["verdict"], row["gate"]) == ("slower", "failed")
    assert (row["baseline_commit"], row["commit"]) == (old, new)
    assert 3 <= int(row["repeats"]) == int(row["baseline_repeats"]) < 30
    assert "Failed: it is surely over 5% slower." in (tmp_path / "out.md").read_text()

    (results,) = Path("results").iterdir()
    records = read_records(results / "runs").live
    assert {(run.git.commit, run.git.is_dirty) for run in records} == {(old, False), (new, False)}
    assert [run.turn.round for run in records] == sorted(run.turn.round for run in records)
    study = ["--configfile", results / "study.yaml", "--config", "measure=none"]
    snakemake(results / "tables/sweep.csv", *study)
    assert table(results.name, "sweep")[1]["ci_low"] == row["ci_low"]


@pytest.mark.slow
def test_commands_are_measured_afresh_and_each_outcome_has_its_status():
    save("train.py", PACED.replace("from settings import PACE", "PACE = float(sys.argv[1])"))
    slow, fast = "python train.py 0.02", "python train.py 0.01"
    gated = [*QUICK, "--repeats=3", "--fail-if-slower", "0.05", "--csv=out.csv"]
    done = compare(*gated, "--samples-per-step=8", slow, fast)
    assert (done.returncode, rows()[0]["verdict"]) == (0, "faster"), done.stdout
    assert "The timing covers 3" in done.stdout and "no epoch's end seen" in done.stdout
    done = compare(*QUICK, "--repeats=1", "--fail-if-slower=5 %", "--csv=out.csv", slow, slow, fast)
    assert done.returncode == 4, done.stdout
    assert [(row["side"], row["repeats"]) for row in rows()] == [
        (f"{slow} (side 2)", "1"),
        (fast, "1"),
    ]
    done = compare(*QUICK, slow, "python train.py nonsense")
    assert done.returncode == 1
    assert "python train.py nonsense: it exited with code 1: ValueError" in done.stdout
    done = compare(*QUICK, "--fail-if-slower=5%", slow, "python -c 'raise MemoryError'")
    assert done.returncode == 1
    assert "out of memory" in done.stdout


@pytest.mark.slow
def test_one_revision_is_compared_with_the_work_tree_at_steps_that_a_trial_chooses():
    commit({"train.py": PACED.replace("10**6", "40"), "settings.py": "PACE = 0.02"})
    save("settings.py", "PACE = 0.01")
    options = ["--progress", PROGRESS, "--repeats=1", "--csv=out.csv", "--config=disturbed=keep"]
    done = compare(*options, "--revisions=HEAD", "--", "python train.py")
    (row,) = rows()
    assert (done.returncode, row["side"]) == (0, "work tree")
    assert row["commit"] == f"{row['baseline_commit']}-dirty"
    assert float(row["speedup"]) == pytest.approx(2, rel=0.15)


GATE = ["--fail-if-slower=50%", "--repeats=2", "--config=disturbed=keep"]
WITH_ARGUMENTS = """
import sys, time
last, first_step = int(sys.argv[1]), float(sys.argv[2])
print("step 0"); time.sleep(0.01 + first_step)
for step in range(1, last):
    print("step", step); time.sleep(0.01)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other", "options", "reason"),
    [
        ("9 0", ["--samples-per-step=8"], "the command ended after 6 of 30 timed steps"),
        ("998 0", [], "the commands' steps may hold different numbers of samples"),
        (
            "999 1.5",
            ["--samples-per-step=8"],
            "a step of the warm-up took 1.5 s longer on one side",
        ),
    ],
)
def test_the_gate_passes_only_what_it_has_shown(other, options, reason):
    save("train.py", WITH_ARGUMENTS)
    done = compare(*QUICK, *GATE, *options, "python train.py 999 0", f"python train.py {other}")
    assert done.returncode == 4, done.stdout
    assert reason in " ".join(done.stdout.split())


@pytest.mark.slow
def test_a_stated_batch_that_one_side_contradicts_does_not_pass():
    torch_script("""
        optimizer = sgd()
        for x in DataLoader(torch.ones(9999, 4), int(sys.argv[1])):
            backward(x); time.sleep(0.02); optimizer.step()
    """)
    sides = ["python train.py 32", "python train.py 16"]
    done = compare(*GATE, "--steps=20", "--samples-per-step=32", *sides)
    assert done.returncode == 4 and "could not be counted alike" in " ".join(done.stdout.split())


@pytest.mark.slow
def test_compiled_code_that_was_not_built_does_not_pass_and_a_setup_builds_each_revision_once(
    machine,
):
    # `tr` stands in for the compiler, which may not be installed.
    build = "echo building; rm stale.so; tr -d ';' < kernel.c > kernel.so"
    script = PACED.replace("from settings import PACE", "PACE = float(open('kernel.so').read())")
    script = f"import os; assert os.path.exists('stale.so') == (sys.argv[1:] == ['old'])\n{script}"
    commit({"train.py": f"import sys\n{script}", "kernel.c": "0.01;"}, "v1", machine.project)
    commit({"kernel.c": "0.03;"}, folder=machine.project)
    machine.save("kernel.so", "0.03")
    machine.save("stale.so")
    before = machine.contents()
    words = ["timetrial", "compare", *QUICK, *GATE, "--revisions=v1,main"]
    if machine.system == "root":
        status, output = machine.call(*words, "--", "python", "train.py", "old")
        assert status == 4 and "differ in kernel.c" in " ".join(output.split()), output
    status, output = machine.call(*words, "--setup", build, "--", "python", "train.py")
    assert status == 3, output
    logs = machine.project.glob("results/*/logs/*.log")
    assert sum(log.read_text().count("building") for log in logs) == 2
    assert machine.has_kept(before)


@pytest.mark.slow
def test_a_time_limit_ends_the_rounds_and_keeps_the_finished_runs():
    save("train.py", WITH_ARGUMENTS)
    sides = ["python train.py 999 0"] * 2
    done = compare(*QUICK, "--repeats=1000", "--time-limit=8s", "--csv=out.csv", *sides)
    assert done.returncode == 0 and "The time limit was reached" in done.stdout, done.stdout
    assert int(rows()[0]["repeats"]) >= 1
    done = compare(*QUICK, *GATE, "--time-limit=1s", *["python train.py 999 60"] * 2)
    assert done.returncode == 4 and "before the first run had finished" in done.stdout
    assert "such as 90s, 20m" in compare("--time-limit=20", *sides).stdout


def interrupted(number, log, text, *options):
    """Signal `compare` once a log holds the text. The sides outlast their steps, and ignore it."""
    stubborn = "import signal\nfor each in (2, 15): signal.signal(each, signal.SIG_IGN)\n"
    save("train.py", stubborn + PACED.replace("from settings import PACE", "PACE = 0.02"))
    (temporary := Path("tmp").absolute()).mkdir()
    words = ["timetrial", "compare", *QUICK, *options, "python train.py", "python train.py 2"]
    variables = environment({"TMPDIR": str(temporary)})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=variables, start_new_session=True, **pipes) as process:
        while not any(text in file.read_text() for file in Path().glob(f"results/*/logs/{log}")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, number)
        output = process.stdout.read()
    assert process.returncode == 130, output
    assert not list(temporary.iterdir())
    return output


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_after_a_runs_last_step_stops_the_comparison_and_keeps_that_run(number):
    output = interrupted(number, "*.log", "step 45\n")
    assert output.count("Round ") == 1 and "Interrupted. These are the runs" in output
    assert len(read_records(Path("results")).live) == 1


@pytest.mark.slow
def test_ctrl_c_in_a_later_round_gives_the_table_so_far_and_no_verdict_of_the_gate():
    output = interrupted(signal.SIGINT, "*-r2.log", "step 5\n", "--fail-if-slower=50%")
    (results,) = Path("results").iterdir()
    (row,) = rows(results / "compare.csv")
    assert (row["repeats"], row["baseline_repeats"], row["gate"]) == ("1", "1", "")
    assert float(row["speedup"]) == pytest.approx(1, rel=0.1) and "Speedup" in output
    assert (results / "study.yaml").exists()


@pytest.mark.slow
def test_ctrl_c_before_any_run_has_finished_leaves_nothing():
    interrupted(signal.SIGINT, "*.log", "step 5\n")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--revisions=v1,mian", "python train.py"], "git does not know the revision 'mian'"),
        (["--revisions=v1..main", "python train.py"], "is not one revision"),
        (["python train.py"], "give two or more commands, each in quotes"),
        (["python", "train.py"], "give two or more commands, each in quotes"),
        (["python train.py", "python gone.py"], "gone.py does not exist"),
        (["--fail-if-slower=5", "python a.py", "python b.py"], "such as 5% or 0.05"),
        (["--csv=train.py/out.csv", "python a.py", "python b.py"], "cannot be written"),
        (["--config=forecast=0.1", "python a.py", "python b.py"], "but not 'forecast'"),
    ],
)
def test_bad_input_is_refused_before_any_run(words, message):
    two_commits()
    done = compare(*words)
    assert done.returncode == 1
    assert message in done.stdout
    assert not Path("results").exists()


def test_a_folder_outside_git_is_named():
    done = compare("--revisions=a,b", "python train.py")
    assert f"{Path.cwd()} is not in a git repository" in done.stdout
