"""One call of Snakemake measures until the answer is known, and notices edits of imported files."""

import json
import re
from pathlib import Path

import pytest

from made_up import ONE_THREAD, save
from running import command, in_each_rank, snakemake, table, write_study

pytestmark = pytest.mark.slow

MODEL = """
from torch import nn
from blocks import Activation
def build(classes):
    return nn.Sequential(nn.Flatten(), Activation(), nn.Linear(3 * 8 * 8, classes))
"""
WORKLOAD = {"task": "classification", "model": "net.py:build", "dataset": "digits", "steps": 5}
STUDY = {
    "name": "s",
    "probes": False,
    "workloads": {"net": WORKLOAD | {"image_size": 8}},
    "targets": {"one": ONE_THREAD},
}
# Other tests disturb these runs, so the load is planted: on the second run, and on no other.
# The runs take turns at being slow, so that the pilot asks for more.
BUSY_ONCE = """
import glob
from timetrial.measure import loop
from timetrial.common.load import Watch
earlier = len(glob.glob("results/s/runs/*/*/*/*.json"))
wrap(Watch, "shares", lambda *_: (0.5 * (earlier == 1), 0))
wrap(Watch, "suspended_seconds", lambda *_: 0)
wrap(loop, "learning_rate", lambda real, *words: time.sleep(0.05 * (earlier % 2)) or real(*words))
"""


@pytest.fixture(autouse=True)
def model_files():
    save("net.py", MODEL)
    save("blocks.py", "from torch.nn import ReLU as Activation")


def call(**options):
    return snakemake("results/s/tables/runs.csv", "--configfile", "study.yaml", **options).stdout


def test_one_call_repeats_a_disturbed_run_and_then_goes_on_from_the_pilot():
    write_study(STUDY | {"repeats": "auto", "max_repeats": 6, "disturbed": "remeasure"})
    output = call(env=in_each_rank(BUSY_ONCE))
    assert "; disturbed: other programs kept the CPU busy" in output
    assert "Measuring 1 run again.\nRun 6 of 6: net on one (tuned, repeat 2)" in output
    assert "Adding 1 run, for a margin of 5%.\nRun 7 of 7: net on one (tuned, repeat 6)" in output
    assert [row["repeat"] for row in table("s", "runs")] == list("123456")
    assert [(row["repeat"], row["left_out"]) for row in table("s", "disturbed")] == [("2", "true")]
    assert len(list(Path("results/s/runs").rglob("*.json"))) == 7
    assert "We left out 1 run" in Path("results/s/tables/methods.md").read_text()
    assert "No new runs or records" in call()


def test_an_edit_of_an_imported_file_measures_again():
    def status():
        return command("timetrial", "status", "--configfile", "study.yaml").stdout

    write_study(STUDY | {"repeats": 1})
    call()
    (old,) = Path("results/s/runs").rglob("*.json")
    fields = json.loads(old.read_bytes())
    assert list(fields["imports"]) == ["blocks.py"]
    assert "Run 1" not in call()
    save("blocks.py", "from torch.nn import GELU as Activation")
    assert "Run 1 of 1" in call()
    (row,) = table("s", "runs")
    assert row["run_id"] != fields["run_id"]
    save("blocks.py", "from torch.nn import SiLU as Activation")
    assert re.search("1 missing.*files that have changed: blocks.py", status(), re.S)
    Path("blocks.py").write_bytes(b"\xef\xbb\xbffrom torch.nn import ReLU as Activation\r\n")
    assert "1 measured." in status()
