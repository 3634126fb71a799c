"""What the figures show, and what an author can change about them. The records are made up."""

import ast
import json
import re
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.text import Text

import made_up
from drawing import figure_function
from made_up import RESNET, save
from running import write_study
from studies import aggregate, publish, run_code_of, without_figures
from timetrial import figures
from timetrial.analysis.doubts import Advice, Doubt, both_sides, doubt_columns
from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT
from timetrial.planning.targets import with_targets
from timetrial.publish.contents import FIGURES, built_in_notebook
from timetrial.publish.documents import documents
from timetrial.publish.themes import require_usable_theme, write_theme
from timetrial.records.store import read_records
from timetrial.study.loading import load_study

BOXES = RESNET | {"task": "detection", "model": "fasterrcnn", "dataset": "digit-boxes"}
PHASES = dict.fromkeys(["input", "copy", "communication", "optimizer", "other"], 0)


def two_workloads(**changes):
    """`fast` is 2× as fast on `net`, and 8× on `boxes`."""
    study = made_up.study(workloads={"net": RESNET, "boxes": BOXES}, repeats=2, **changes)
    for noise in (0.999, 1.001):
        for workload, rate in {"net": 200, "boxes": 800}.items():
            made_up.record(study, workload, "slow", 100 * noise)
            made_up.record(study, workload, "fast", rate * noise)
    aggregate(study)
    write_theme(study := with_targets(study, read_records(study.runs_dir), made_up.LAPTOP))
    return study


def drawn(study, name, *tables):
    return figure_function(name)(*(figures.shown_table(study.results, each) for each in tables))


def svg_of(study, name="speedup"):
    run_code_of(built_in_notebook(name), study.results)
    return (study.results / f"figures/{name}.svg").read_text(encoding="utf-8")


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("name", FIGURES)
def test_a_notebook_imports_only_the_documented_interface(name):
    cells = json.loads(built_in_notebook(name).read_bytes())["cells"]
    code = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code")
    assert re.findall(".*timetrial.*", code) == ["from timetrial import figures"]
    manual = (PROJECT / "docs/reference/figures.md").read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(code.replace("%matplotlib inline", ""))):
        owner = getattr(getattr(node, "value", None), "id", "")
        is_layout = owner == "page" or (owner == "rows" and "figures.Rows" in code)
        if isinstance(node, ast.Attribute) and (owner == "figures" or is_layout):
            assert f"`{node.attr}" in manual


def test_the_speedup_figure_ends_with_the_geometric_mean():
    words = re.findall("<!-- (.*) -->", svg_of(two_workloads()))
    assert [word for word in words if re.fullmatch(r"\d\.\d\d×", word)][-3:] == [
        "2.00×",
        "8.00×",
        "4.00×",
    ]
    assert "geometric mean" in words


def test_the_bars_are_grouped_by_task_and_as_tall_as_the_speedups():
    figure = drawn(two_workloads(), "by_task", "speedup", "groups")
    heights = {a.get_title(): [round(b.get_height(), 2) for b in a.patches] for a in figure.axes}
    assert heights == {"Classification": [1, 2], "Detection": [1, 8]}


def test_the_figures_have_geometric_means_and_an_invisible_phase_has_no_legend_entry():
    study = made_up.study(repeats=2)
    for total in (20, 80):  # their arithmetic mean is 50
        phases = PHASES | {"forward": 4, "backward": 5.999, "copy": 0.001}
        made_up.record(study, clocks={"total": total}, phases=[phases])
    aggregate(study)
    breakdown = drawn(study, "breakdown", "breakdown")
    assert "320 ms" in texts(breakdown)  # for 32 samples, at 100 a second
    assert "40.0" in texts(drawn(study, "throughput", "speedup", "runs"))
    legend = set(texts(breakdown.legends[0]))
    assert {"forward", "backward"} <= legend
    assert not {"copy", "input wait", "optimiser"} & legend


def test_a_caption_is_written_as_latex_and_can_be_left_out_of_the_image():
    study = two_workloads(show={"captions": False, "labels": {"slow": "A_100"}})
    made_up.record(study, "net", "fast", 200, hardware={"lock_failed": True})
    page = without_figures(publish(study))
    words = " ".join(re.findall("<!-- (.*) -->", svg_of(study)))
    assert "relative to A_100" in words
    assert "*" in words
    assert "interval" not in words
    assert (study.results / "figures/speedup-column.tex").read_text() == (
        r"\caption{Speedup in training throughput. Markers: geometric mean. Bars: 95\% interval. "
        r"Dots: single runs. The mean covers 2 workloads. {*} in doubt: no lock.}"
        "\\label{fig:made-up:speedup-column}\n"
    )
    assert "The mean covers 2 workloads.\n* in doubt: no lock" in page


@pytest.mark.parametrize(
    ("show", "sign"),
    [
        ({"palette": "Set2"}, "#66c2a5"),
        ({"palette": ["#102030", "red"]}, "#102030"),
        ({"style": "darkgrid"}, "#eaeaf2"),
        ({"style": "ggplot"}, "#e5e5e5"),
        ({"style": "my.mplstyle"}, "#fedcba"),
    ],
)
def test_show_sets_the_palette_and_the_style(show, sign):
    Path("my.mplstyle").write_text("axes.facecolor: fedcba\r\n", encoding="utf-8-sig")
    require_usable_theme((study := two_workloads(show=show)).show)
    assert sign in svg_of(study)


@pytest.mark.parametrize(
    ("show", "message"),
    [
        ({"palette": "set2"}, "show.palette: there is no palette 'set2'. Did you mean 'Set2'"),
        ({"palette": ["red", "rde"]}, "show.palette: one of them is no colour"),
        ({"palette": [None]}, "show.palette: write a name"),
        ({"style": "whitgrid"}, "show.style: unknown style 'whitgrid'. Did you mean 'whitegrid'"),
        ({"style": "gone.mplstyle"}, "show.style: there is no file gone.mplstyle"),
        ({"style": "my.mplstyle"}, "show.style: Bad key font.sise in file my.mplstyle, line 2"),
    ],
)
def test_a_theme_that_cannot_be_used_is_refused(show, message):
    save("my.mplstyle", "font.size: 9\nfont.sise: 9\n")
    file = write_study({"workloads": {"net": RESNET}, "show": show})
    with pytest.raises(InputError, match=message):
        require_usable_theme(load_study([Path(file)]).show)


@pytest.mark.parametrize("when", ["before", "after", "alone"])
def test_a_theme_that_the_notebook_sets_is_respected(when):
    study = two_workloads(show={"palette": "Dark2"})
    tables = (figures.shown_table(study.results, name) for name in ("speedup", "runs"))
    with matplotlib.rc_context():
        if when == "after":
            figures.set_theme(study.results)
        sns.set_theme("paper", palette="Set2")
        if when == "before":
            figures.set_theme(study.results)
        figures.save_figure(study.results, "mine", figure_function("speedup"), *tables)
    svg = (study.results / "figures/mine.svg").read_text(encoding="utf-8")
    assert all(sign in svg for sign in ("#66c2a5", "#eaeaf2"))
    assert "STIX" not in svg


def test_the_papers_tables_have_a_narrow_form_and_hold_no_advice():
    study = two_workloads()
    made_up.record(study, "net", "fast", 20)
    aggregate(study)
    assert "repeats may not settle it" in pd.read_csv(study.results / "tables/speedup.csv").note[1]
    files = documents(study, read_records(study.runs_dir).live, study.results)
    assert [name for name, text in files.items() if "settle" in text] == []
    rows = [line.split(" | ") for line in files["speedup-column.md"].splitlines()[4:]]
    assert [row[0] for row in rows] == ["| net", "| boxes", "| geometric mean"]
    assert rows[0][3].startswith("inconclusive")
    assert rows[1][2].startswith("8.00× (")
    assert r"\begin{table}" in files["speedup-column.tex"]


def test_a_note_keeps_its_facts_without_its_advice():
    remarks = [Advice("add repeats"), Advice("they vary. Wait", "they vary"), "2 of 3 runs"]
    doubts = both_sides([], [Doubt("cores", "other cores", advice=" (set them)")], "base")
    row = doubt_columns(doubts, remarks, is_ratio=True)
    assert row["note"] == "add repeats; they vary. Wait; 2 of 3 runs; base: other cores (set them)"
    assert row["paper_note"] == "they vary; 2 of 3 runs; base: other cores"
