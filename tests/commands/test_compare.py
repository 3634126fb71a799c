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
    done = compare(*QUICK, "--repeats=3", "--fail-if-slower", "0.05", "--csv=out.csv", slow, fast)
    assert (done.returncode, rows()[0]["verdict"]) == (0, "faster"), done.stdout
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
