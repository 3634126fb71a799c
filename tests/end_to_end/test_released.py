"""What users made with the first release, and what an edit of the code may and may not change."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from made_up import ONE_THREAD, TINY_VIT, save
from running import command, snakemake, write_study
from timetrial.common.files import PACKAGE, PROJECT
from timetrial.study.yaml_files import read_yaml

pytestmark = pytest.mark.slow

EXAMPLE = PROJECT / "results" / "example"


def test_the_example_is_rebuilt_from_its_records():
    shutil.copytree(EXAMPLE / "runs", "results/example/runs")
    file = write_study(read_yaml(PROJECT / "config/example.yaml"))
    assert "Stale" not in snakemake("--configfile", file, "--config", "measure=none").stdout
    for path in (EXAMPLE / "tables").iterdir():
        assert Path("results/example/tables", path.name).read_text() == path.read_text()
    assert "9 measured." in command("timetrial", "status", "--configfile", file).stdout


@pytest.fixture
def copy_of_the_code():
    for name in ("workflow", "config", "notebooks", "envs", "tests"):
        shutil.copytree(PROJECT / name, Path("copy", name), ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("Snakefile", "pyproject.toml"):
        shutil.copy(PROJECT / name, "copy")
    env = {"PYTHONPATH": str(Path("copy/workflow").absolute())}
    where = command(sys.executable, "-c", "import timetrial; print(timetrial.__file__)", env=env)
    assert where.stdout.startswith(env["PYTHONPATH"])
    return Path("copy/workflow", PACKAGE.name), env


def test_a_comment_makes_nothing_stale_and_prepares_nothing_but_a_new_number_does(copy_of_the_code):
    package, env = copy_of_the_code
    study = {
        "name": "s",
        "probes": False,
        "workloads": {"vit": TINY_VIT},
        "targets": {"one": ONE_THREAD},
    }

    def call(repeats):
        goal = (
            "results/s/tables/runs.csv",
            "--configfile",
            write_study(study | {"repeats": repeats}, from_nothing=True),
        )
        output = command("snakemake", "-s", "copy/Snakefile", "--cores=all", *goal, env=env).stdout
        return output + command("timetrial", "status", *goal[1:], env=env).stdout

    assert "Prepared digits" in call(1)
    for path in (*package.glob("measure/**/*.py"), *package.glob("data/**/*.py")):
        path.write_text(f"{path.read_text()}# A comment.\n")
    output = call(2)
    assert "Run 1 of 1" in output
    assert "1 measured." in output
    assert not re.search("Prepared|Decoded|tale", output)
    for file, old in {
        "records/protocol.py": "PROTOCOL = ",
        "data/store/manifest.py": "FORMAT = ",
    }.items():
        save(package / file, (package / file).read_text().replace(old, f"{old}1 + "))
    output = call(2)
    assert "Prepared digits" in output
    assert "the measuring code has changed since 2 runs" in output


def test_a_changed_order_of_samples_fails_a_golden_test(copy_of_the_code):
    package, env = copy_of_the_code
    file = package / "measure/input/order.py"
    save(file, file.read_text().replace("[seed, epoch]", "[epoch, seed]"))
    words = sys.executable, "-m", "pytest", "tests/golden", "-k", "order_of_samples"
    output = command(*words, cwd="copy", env=env, ok=False).stdout
    assert "A measurement has changed, and PROTOCOL has not." in output
