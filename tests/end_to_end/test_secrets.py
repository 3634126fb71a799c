"""A value that timetrial hides is in no file that it writes."""

from pathlib import Path

import pytest

from made_up import TINY_VIT, save
from running import command, in_each_rank, snakemake, table, write_spec, write_study
from scripts import ALL_CORES, COUNTING
from timetrial.records.store import read_records

pytestmark = pytest.mark.slow

QUICK = "--progress", r"step (\d+)", "--steps=5", "--repeats=1", "--config=disturbed=keep"
# Most scripts print their arguments. This one also shows that it got the values.
TELLING = """
import os, sys
print(sys.argv, os.environ.get("API_KEY"), sys.argv[-1][::-1])
"""


def files_with(secret, typed=()):
    files = (path for path in Path().rglob("*") if path.is_file() and path.name not in typed)
    return [path for path in files if secret.encode() in path.read_bytes()]


def test_compare_stores_no_secret_and_its_study_still_gives_the_tables():
    save("train.py", TELLING + COUNTING)
    sides = "python train.py 99 --api-key {env:MINE}", "python train.py 99 --password FAKEtyped1"
    output = command("timetrial", "compare", *QUICK, *sides, env={"MINE": "FAKE\\set1"}).stdout
    assert "FAKE" not in output and files_with("FAKE") == []
    assert files_with("1depytEKAF") and files_with("1tes\\EKAF")
    (results,) = Path("results").iterdir()
    study = "--configfile", results / "study.yaml", "--config", "measure=none"
    snakemake(results / "tables/runs.csv", *study)
    assert len(table(results.name, "runs")) == 2


def test_time_stores_no_secret_and_the_same_line_measures_nothing_again():
    save("train.py", TELLING + COUNTING)
    line = "timetrial", "time", *QUICK, "--", "python", "train.py", 99, "--token=FAKEtyped1"
    command(*line)
    assert files_with("FAKE") == [] and files_with("1depytEKAF")
    assert "No new runs" in command(*line).stdout


def test_a_secret_in_a_study_file_or_an_override_reaches_only_the_command():
    save("train.py", TELLING + COUNTING)
    workload = {"command": "sh -c 'python train.py 9 --password FAKEtyped1'"}
    write_study(
        {"name": "s", "workloads": {"w": workload}, "targets": {"t": ALL_CORES}, "repeats": 1}
    )
    override = "recipes={mine: {env: {API_KEY: FAKEgiven1}}}"
    snakemake("results/s/tables/runs.csv", "--configfile", "study.yaml", "--config", override)
    assert files_with("FAKE", typed=["study.yaml"]) == [] and files_with("1depytEKAF")
    (record,) = read_records(Path("results/s/runs")).live
    assert "--password (hidden)" in record.settings["workload"]["command"]
    status = command("timetrial", "status", "--configfile", "study.yaml", "--config", override)
    assert "1 measured" in status.stdout


def test_a_recipes_secret_is_hidden_in_the_output_of_a_built_in_run():
    hook = in_each_rank("planted(); print('key:', os.environ['API_KEY'])")
    recipe = {"recipe": "mine", "recipe_settings": {"env": {"API_KEY": "$MINE"}}}
    spec = write_spec(TINY_VIT | {"steps": 1}, ALL_CORES, **recipe)
    output = command("timetrial", "run", spec, env=hook | {"MINE": "FAKEset1"}).stdout
    assert "key: (hidden)" in output
