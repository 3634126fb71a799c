"""Outside the checkout: a wheel, a git URL, a Snakemake module, and an archive."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from made_up import ONE_THREAD, TINY_VIT, save
from running import command, table, verified, write_study
from timetrial.common.files import PROJECT

SMALL = {"name": "small", "repeats": 1, "probes": False, "workloads": {"vit": TINY_VIT}}
SMALL |= {"targets": {"one": ONE_THREAD}}
MODULE = """
from timetrial import SNAKEFILE

configfile: "outer.yaml"

module timetrial:
    snakefile: SNAKEFILE
    config: config["study"]

use rule * from timetrial as timetrial_*

rule paper:
    default_target: True
    input: rules.timetrial_all.input
    output: touch("paper.done")
"""


def installed(source):
    """Into a new environment, which borrows the libraries but not timetrial from this one."""
    venv.create(folder := Path("new environment").absolute(), symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    save(packages / "libraries.pth", sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    command(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--ignore-installed",
        source,
    )
    where = command(python, "-c", "import timetrial; print(timetrial.SNAKEFILE)").stdout
    assert where.startswith(str(packages))
    return python


@pytest.fixture
def repository():
    for name in command(
        "git", "ls-files", "-co", "--exclude-standard", cwd=PROJECT
    ).stdout.splitlines():
        if not name.startswith("results/") and (PROJECT / name).exists():
            Path("source", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, Path("source", name))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        command("git", *words, cwd="source")
    return Path("source").absolute()


@pytest.mark.slow
def test_from_a_wheel_a_study_folder_runs_with_its_own_notebook_and_is_archived(
    repository, monkeypatch
):
    command(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", "../dist", cwd=repository
    )
    shutil.rmtree(repository)
    python = installed(next(Path("dist").iterdir()))
    command(python.with_name("timetrial"), "init", "my study")
    monkeypatch.chdir("my study")
    assert "fasterrcnn" in command(python, "-m", "timetrial", "status").stdout
    write_study(SMALL | {"notebooks": {"mine": "my notebook.ipynb"}}, "config/config.yaml")
    code = "import shutil; shutil.copy(f'{results}/tables/runs.csv', f'{results}/mine.csv')"
    cell = {
        "cell_type": "code",
        "source": code,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    save(
        "config/my notebook.ipynb",
        {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4},
    )
    command(python, "-m", "snakemake", "--cores", "all")
    assert "from 1 record" in Path("results/small/report.html").read_text(encoding="utf-8")
    assert (
        Path("results/small/mine.csv").read_text()
        == Path("results/small/tables/runs.csv").read_text()
    )
    command(python, "-m", "snakemake", "--report", "snakemake.html")
    assert "The milliseconds of each phase" in Path("snakemake.html").read_text(encoding="utf-8")
    command(python, "-m", "timetrial", "archive")
    shutil.unpack_archive("small-archive.zip", "..")
    monkeypatch.chdir("../small-archive")
    assert "follows from 1 record" in verified().stdout


@pytest.mark.slow
def test_from_a_git_url_the_workflow_runs_as_a_module_and_trains_on_another_python(repository):
    python = installed(f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    save("Snakefile", MODULE)
    # What lies beside the installed timetrial must not hide the other interpreter's libraries.
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    save(packages / "timm.py", "raise ImportError('the wrong timm')")
    other = {"other": {"python": sys.executable, "env": {"OMP_PROC_BIND": "false"}}}
    write_study(
        {"other": 1, "study": SMALL | {"disturbed": "keep", "recipes": other}}, "outer.yaml"
    )
    command(python, "-m", "snakemake", "--cores", "all")
    assert Path("paper.done").exists()
    assert "from 1 record" in Path("results/small/report.html").read_text(encoding="utf-8")
    assert [row["status"] for row in table("small", "runs")] == ["ok"]
    assert "OMP_PROC_BIND=false" in table("small", "systems")[0]["environment"]
