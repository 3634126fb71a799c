"""Studies of the user's own commands, through Snakemake and `timetrial time`."""

import shutil
from pathlib import Path

import pytest
import yaml

from made_up import TINY_VIT, save
from running import command, snakemake, table, verified, write_study
from scripts import ALL_CORES, COUNTING, bare_python
from timetrial.records.store import read_records

pytestmark = pytest.mark.slow

STEP = r"step (\d+)"
TABLES = "results/s/tables/speedup.csv", "--configfile", "study.yaml"
PACED = """
import time, lib
from pace import SECONDS
for step in range(1, 999):
    time.sleep(SECONDS[open(lib.__path__[0] + "/../speed").read()])
    print("step", step)
"""


def records(study="s"):
    return read_records(Path("results", study, "runs")).live


def test_one_line_gives_a_throughput_a_figure_and_a_study_to_go_on_from():
    save("my train.py", COUNTING)
    options = "--progress", STEP, "--samples-per-step", 8, "--repeats", 2
    line = "timetrial", "time", *options, "--", "python", "my train.py", 40
    output = command(*line).stdout
    (row,) = table("my-train", "speedup")
    assert float(row["samples_per_second_low"]) < float(row["samples_per_second"]) < 8 / 0.01
    assert "my-train trains at " in output and "(95% interval " in output
    assert Path("results/my-train/figures/throughput.pdf").exists()

    # As if the study had been copied here from a machine with another CPU.
    file = Path("timetrial-my-train.yaml")
    study = yaml.safe_load(file.read_text())
    assert study["workloads"]["my-train"]["command"] == "python 'my train.py' 40"
    file.write_text(
        f"# mine\n{yaml.safe_dump(study | {'targets': {'far': ALL_CORES | {'expect': 'Z9'}}})}"
    )
    measured = records("my-train")  # more than two, if another test disturbed one
    text = file.read_text()
    refused = command(*line[:2], "--repeats", 0, *line[-4:], ok=False).stdout
    assert "Error: repeats: " in refused and file.read_text() == text
    output = command(*line[:2], "--config", "margin=0.2", *line[2:]).stdout
    assert "Not measured here: far" in output and "margin" not in file.read_text()
    assert list(yaml.safe_load(file.read_text())["targets"]) == ["far", row["target"]]
    assert file.read_text().startswith("# mine") and records("my-train") == measured

    failed = command("timetrial", "time", "python", "-c", "import absent", ok=False).stdout
    assert "No module named 'absent'" in failed and len(list(Path().glob("*.yaml"))) == 1


def test_two_environments_are_compared_and_an_edit_measures_only_its_workload(monkeypatch):
    recipes = {}
    for name, version in {"old": "1.0", "new": "2.0"}.items():
        recipes[name] = {"python": bare_python(f"{name} place", lib=version)}
        save(next(Path(f"{name} place").glob("lib/*/site-packages")) / "speed", name)
    recipes["new"]["env"] = {"MODE": "quick", "WANDB_API_KEY": "kept-to-myself"}
    save("train.py", PACED)
    pace = save("pace.py", "SECONDS = {'old': 0.06, 'new': 0.02}")
    workloads = {
        "mine": {"command": "python train.py", "progress": STEP, "steps": 10, "warmup_steps": 1},
        "whole": {"command": "sleep 0.3"},
    }
    targets = {"cpu": ALL_CORES | {"price_per_hour": 3600}}
    settings = {"workloads": workloads, "targets": targets, "recipes": recipes}
    write_study(settings | {"name": "s", "repeats": 2})
    checked = command("timetrial", "check", "mine", "new", "--configfile", "study.yaml").stdout
    assert "Trial 1 of 1" in checked and "The check passed." in checked

    output = snakemake("--configfile", "study.yaml").stdout
    old, new, whole, _ = table("s", "speedup")
    assert (old["speedup"], new["baseline_recipe"], new["comparable"]) == ("1", "old", "")
    assert 1.5 < float(new["speedup"]) < 4
    assert (
        new["differences"]
        == "MODE quick against unset; WANDB_API_KEY (hidden) against unset; lib 2.0 against 1.0"
    )
    assert (
        "as fast as old on average over 2 workloads" in output and "lib 2.0 against 1.0" in output
    )
    assert whole["samples_per_second"] == "" and "Add 'progress'" in whole["note"]
    assert float(table("s", "cost")[2]["cost"]) == pytest.approx(float(whole["total_seconds"]))
    assert "timed steps are priced" in table("s", "cost")[0]["note"]
    assert "4 measured" in command("timetrial", "status", "--configfile", "study.yaml").stdout
    listing = command("timetrial", "archive", "--configfile", "study.yaml").stdout
    assert {"  MODE=quick", "  python train.py", "  sleep 0.3"} <= set(listing.splitlines())
    shutil.unpack_archive("s-archive.zip")
    for path in (p for p in Path().rglob("*") if p.is_file() and p != Path("study.yaml")):
        is_published = path.parts[0] in ("results", "s-archive") and "software" not in path.parts
        assert b"kept-to-myself" not in (content := path.read_bytes()), path
        assert not is_published or b"old place" not in content, path
    with monkeypatch.context() as inside:
        inside.chdir("s-archive")
        assert "follows from 8 records" in verified().stdout
        assert Path("commands/mine/pace.py").exists()

    before = pace.read_text()
    pace.write_text("SECONDS = {'old': 0.01, 'new': 0.01}")
    snakemake(*TABLES)
    assert [record.workload for record in records()[8:]] == ["mine"] * 4
    assert float(table("s", "speedup")[1]["speedup"]) < 1.5
    pace.write_text(before)
    snakemake(*TABLES)
    assert (len(records()), table("s", "speedup")[1]["speedup"]) == (12, new["speedup"])


def test_a_built_in_workload_needs_torch_in_the_other_interpreter():
    recipes = {"bare": {"python": bare_python("bare")}}
    write_study({"name": "s", "workloads": {"vit": TINY_VIT}, "recipes": recipes})
    output = snakemake(*TABLES, ok=False).stdout
    assert "recipes.bare: the models could not be checked (ModuleNotFoundError" in output
