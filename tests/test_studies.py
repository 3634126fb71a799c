"""The studies that ship with the project."""

import re
from pathlib import Path

import pytest
import yaml

from commands import needs_two_cores, snakemake, table, write_study
from made_up import LAPTOP, TWO_THREADS
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.study.files import PROJECT
from timetrial.study.loading import load_study
from timetrial.study.plan import with_targets
from timetrial.study.shelf import read_shelf

EXAMPLE = PROJECT / "config" / "example.yaml"


def test_the_committed_example_follows_from_its_records():
    committed = PROJECT / "results" / "example"
    shelf = read_shelf(committed / "runs")
    tables = build_tables(with_targets(load_study([EXAMPLE]), shelf, LAPTOP), shelf.live)
    write_tables(tables, Path())
    assert (tables["speedup"].repeats >= 3).all()
    for name in tables:
        assert (
            Path(f"tables/{name}.csv").read_text() == (committed / f"tables/{name}.csv").read_text()
        )


@pytest.mark.slow
@needs_two_cores
def test_the_default_study_runs_offline():
    output = snakemake(env={"HF_HUB_OFFLINE": "1"}).stdout
    runs = table("default", "runs")
    targets = {row["target"] for row in runs}
    assert len(runs) == 6 * len(targets) * 3 >= 36
    assert [row["status"] for row in runs] == ["ok"] * len(runs)
    repeats = re.findall(r"Run \d+ of .* repeat (\d)", output)
    assert repeats == sorted(repeats)
    assert all(row["speedup"] for row in table("default", "speedup"))
    assert "composed" in Path("results/default/report.html").read_text(encoding="utf-8")
    assert "Nothing to be done" in snakemake().stdout


@pytest.mark.slow
@needs_two_cores
def test_real_data_is_learned_through_the_pipeline(samples):
    study = yaml.safe_load(EXAMPLE.read_text(encoding="utf-8"))
    file = write_study(study | {"targets": {"here": TWO_THREADS}, "baseline": "here", "repeats": 1})
    snakemake("--configfile", file, env={"TIMETRIAL_SAMPLES": str(samples)})
    runs = {row["task"]: row for row in table("example", "runs")}
    assert float(runs["classification"]["quality"]) >= 0.65
    assert float(runs["detection"]["ap50"]) >= 0.55
    assert float(runs["segmentation"]["quality"]) >= 0.27
