"""The acceptance kit is built, goes on after a failure, and leaves records that give a table."""

import shutil
import sys
from pathlib import Path

import pytest

from running import command, snakemake, table
from timetrial.common.files import PROJECT
from timetrial.common.machine import this_machine


def test_a_kit_that_finds_no_gpu_test_fails():
    Path("tests").mkdir()
    Path("logs").mkdir()
    code = "from kit.checks import *; print(*map(outcome_of, gpu_tests()))"
    assert command("python", "-c", code, env={"PYTHONPATH": str(PROJECT)}).stdout.startswith(
        "FAILED"
    )


@pytest.mark.slow
@pytest.mark.skipif(bool(this_machine().gpus), reason="needs a machine with no GPU")
def test_the_kit_runs_its_checks_and_its_records_join_a_study(monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-v")
    kit, version = Path("kit.pyz").absolute(), "{}.{}".format(*sys.version_info)
    command("python", "-m", "kit.build", kit, "--python", version, cwd=PROJECT)
    command("python", kit, "--only", "no such check")
    Path("timetrial-kit/kit/made-up/t5/config.json").write_text("{}")
    output = command("python", kit, "--only", "(t5|wav2vec2), tuned|gpu_run_is", ok=False).stdout
    assert "3 of " in output and "1 failed" in output
    shutil.unpack_archive("timetrial-kit-results.tar.gz")
    outcomes = (results := Path("timetrial-kit-results")).joinpath("outcomes.md").read_text()
    assert "| study: t5, tuned, repeat 1 | FAILED" in outcomes
    assert "| test: test_a_gpu_run_is_explained | skipped" in outcomes
    assert "| test: tests/" not in outcomes  # a file that could not be imported
    shutil.copytree(results, ".", dirs_exist_ok=True)
    files = [f"kit/{name}.yaml" for name in ("study", "small", "hardware")]
    snakemake(
        "results/kit-small/tables/runs.csv", "--configfile", *files, "--config", "measure=none"
    )
    assert [row["workload"] for row in table("kit-small", "runs")] == ["wav2vec2"]
