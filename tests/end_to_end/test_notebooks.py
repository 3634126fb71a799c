"""An author changes a figure and adds one, through Snakemake and papermill. Records are made up."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest

import made_up
from made_up import ONE_THREAD, RESNET, TWO_THREADS, save
from running import SNAKEMAKE, command, write_study
from timetrial.study.loading import load_study

pytestmark = pytest.mark.slow

STUDY = {"name": "made-up", "workloads": {"net": RESNET}, "measure": "none", "repeats": 2}
STUDY |= {"targets": {"slow": ONE_THREAD, "fast": TWO_THREADS}}
RESULTS, SET2_GREEN = Path("results/made-up"), "#66c2a5"
MINE = """
import matplotlib.pyplot as plt
assert "Speedup" in open(f"{results}/report.html").read()
plt.plot([1, 2], color="#123456")
plt.savefig(f"{results}/figures/my plot.svg")
"""


def notebook(code):
    cell = {"cell_type": "code", "source": code, "metadata": {}, "outputs": []}
    cells = [cell | {"execution_count": None}]
    return {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}


def rebuild(*goals, ok=True, **changes):
    """The output, and the notebooks that ran. It gives no --cores, as the manual's line does."""

    def times():
        found = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("notebooks/*")}
        return {name: each["metadata"]["papermill"]["start_time"] for name, each in found.items()}

    before = times()
    output = command(*SNAKEMAKE, *goals, "--configfile", write_study(STUDY | changes), ok=ok).stdout
    return output, sorted(name for name, time in times().items() if before.get(name) != time)


def drawings(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page.read_text(encoding="utf-8"))
    return "".join(base64.b64decode(each).decode() for each in found)


@pytest.fixture(autouse=True)
def measured(in_empty_folder):
    study = load_study([Path(write_study(STUDY))])
    for target, rate in [("slow", 100), ("slow", 101), ("fast", 200), ("fast", 202)]:
        made_up.record(study, target=target, rate=rate)


def test_the_speedup_figure_becomes_bars_in_another_palette_and_no_other_notebook_runs():
    own = {"mine": str(save("mine.ipynb", notebook(MINE)))}
    _, ran = rebuild(notebooks=own)
    assert ran == ["breakdown", "learning", "memory", "mine", "speedup", "throughput"]
    before = (pdf := RESULTS / "figures/speedup.pdf").read_bytes()

    said = command("timetrial", "notebook", "speedup", "--configfile", "study.yaml").stdout
    assert said.endswith("notebooks:\n  speedup: speedup.ipynb\n")
    copy = json.loads(Path("speedup.ipynb").read_text())
    bars = "sns.barplot(means, **both, orient='y', native_scale=True, saturation=1)"
    for cell in copy["cells"]:
        code = re.sub(r"sns.scatterplot\(means.*", bars, "".join(cell["source"]))
        cell["source"] = code.replace(
            "set_theme(results)", "set_theme(results); sns.set_palette('Set2')"
        )
    save("speedup.ipynb", copy)
    own["speedup"] = "speedup.ipynb"
    assert rebuild(notebooks=own)[1] == ["speedup"]
    assert pdf.read_bytes() != before
    assert f"fill: {SET2_GREEN}" in drawings(RESULTS / "report.html")
    assert "#123456" in drawings(RESULTS / "report.html")

    command("timetrial", "archive", "--configfile", "study.yaml")
    shutil.unpack_archive("made-up-archive.zip")
    assert Path("made-up-archive", pdf).read_bytes() == pdf.read_bytes()
    assert SET2_GREEN in drawings(Path("made-up-archive", RESULTS, "report.html"))
    assert "barplot" in Path("made-up-archive/own/1/speedup.ipynb").read_text()

    assert rebuild(str(pdf))[1] == ["speedup"]
    assert pdf.read_bytes() == before
    refused = command("timetrial", "archive", "--configfile", "study.yaml", ok=False).stdout
    assert "report.html is missing or out of date" in refused


def test_a_failing_notebook_is_named_and_leaves_no_old_figure():
    own = {"mine": str(save("mine.ipynb", notebook(MINE)))}
    own["throughput"] = str(save("table.ipynb", notebook("print(results)")))
    output, _ = rebuild(notebooks=own)
    assert "table.ipynb did not save throughput-column.pdf, so the built-in notebook" in output
    assert "#123456" in drawings(RESULTS / "report.html")

    save("mine.ipynb", notebook("undefined"))
    output, _ = rebuild(notebooks={"mine": "mine.ipynb"}, ok=False)
    assert "Error: mine.ipynb failed with NameError: name 'undefined' is not defined" in output
    assert Path(re.search(r"Open (\S+) to see", output)[1]).exists()
    assert "#123456" not in drawings(RESULTS / "report.html")
    assert not (RESULTS / "figures/my plot.svg").exists()

    for _ in range(2):  # the second call must not take the old figure for a new one
        rebuild(notebooks={"speedup": "mine.ipynb"}, ok=False)
        assert not (RESULTS / "figures/speedup.pdf").exists()
