"""Figures and tables that go into a two-column paper as they are. The records are made up."""

import csv
import os
import re
import shutil
import subprocess
from itertools import pairwise, product
from pathlib import Path

import pytest
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.text import Text

import large_studies
import made_up
from drawing import figure_function
from large_studies import AWKWARD
from made_up import ONE_THREAD, RESNET
from running import command
from studies import aggregate, publish, without_figures
from timetrial.analysis.tables import read_table
from timetrial.common.errors import InputError
from timetrial.planning.targets import with_targets
from timetrial.publish.contents import CAPTIONS
from timetrial.publish.documents import documents
from timetrial.publish.drawing.page import COLUMN, PAGE
from timetrial.publish.drawing.theme import themed
from timetrial.publish.shown import shown_table
from timetrial.records.store import read_records

FIGURES = {
    "speedup": ("speedup", "runs"),
    "by_task": ("speedup", "groups"),
    "throughput": ("speedup", "runs"),
    "forecast": ("forecast", "runs"),
    "breakdown": ("breakdown",),
    "learning": ("speedup", "curves"),
    "scaling": ("speedup", "scaling"),
}
NO_CAPTIONS = {"captions": False}


def texts_of(study):
    aggregate(study)
    stored = read_records(study.runs_dir)
    return documents(with_targets(study, stored, made_up.LAPTOP), stored.live, study.results)


@pytest.mark.filterwarnings("error::UserWarning")  # a collapsed layout, or a missing glyph
@pytest.mark.parametrize(
    "size", [(1, 1), (3, 8), pytest.param((30, 8), marks=[pytest.mark.slow, pytest.mark.long])]
)
def test_figures_fit_their_page_at_any_size_of_study(size):
    aggregate(study := large_studies.of_size(*size))
    for drawing, names in FIGURES.items():
        for width in (COLUMN, PAGE):
            with themed():
                figure = figure_function(drawing)(
                    *(shown_table(study.results, name) for name in names), width
                )
                figure.draw_without_rendering()
            box, case = figure.get_tightbbox(), (drawing, width)
            assert figure.get_figwidth() == width
            assert 0 <= box.x0 < box.x1 <= width, case
            assert 0 <= box.y0 < box.y1 <= figure.get_figheight() <= 8.5, case
            assert min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 7
            for axes in figure.axes:
                assert axes.bbox.width / figure.dpi > 0.35, case
                labels = [
                    each.get_window_extent() for each in axes.get_xticklabels() if each.get_text()
                ]
                assert all(one.x1 <= other.x0 for one, other in pairwise(labels)), case


def test_a_very_wide_interval_is_drawn_across_one_as_its_table_has_it():
    study = made_up.study(repeats=2)
    for target, rate in [("slow", 100), ("slow", 100.1), ("fast", 1.9), ("fast", 4.1)]:
        made_up.record(study, target=target, rate=rate)
    row = aggregate(study)["fast"]
    assert float(row["ci_low"]) < 0.0003 < 3 < float(row["ci_high"])
    tables = (shown_table(study.results, name) for name in ("speedup", "runs"))
    (axes,) = figure_function("speedup")(*tables).axes
    (bar,) = (line for line in axes.lines if line.get_linewidth() == 1.1)
    assert list(bar.get_xdata()) == list(axes.get_xlim())
    assert bar.get_xdata()[0] < 1 < bar.get_xdata()[1]
    assert {CARETLEFT, CARETRIGHT} <= {line.get_marker() for line in axes.lines}


def test_show_sets_labels_order_and_subsets_and_leaves_the_csv_whole():
    show = {"workloads": ["c", "a"], "targets": ["z", "y"], "labels": {"c": "Sea", "x": "Base"}}
    settings = {
        "workloads": dict.fromkeys("abc", RESNET),
        "targets": dict.fromkeys("wxyz", ONE_THREAD),
    }
    record = made_up.record(made_up.study(**settings), "c", "z")
    texts = texts_of(study := made_up.study(**settings, baseline="x", show=show))
    shown = shown_table(study.results, "speedup")
    assert list(shown.workload + shown.target) == [
        w + t for w in ("Sea", "a") for t in ("Base", "z", "y")
    ]
    assert len(read_table(study.results, "speedup")) == 12
    assert list(read_table(study.results, "runs").run_id) == [record.run_id]
    assert "over Base" in texts["speedup.tex"]
    assert "| b |" not in texts["speedup.md"]


@pytest.mark.parametrize(
    ("show", "message"),
    [
        ({"labels": {"net": "中"}}, "LaTeX cannot set '中'"),
        ({"labels": {"fast": "slow"}}, "two would be shown as 'slow'"),
        ({"labels": {"nett": "Net"}}, "Did you mean 'net'"),
        ({"targets": ["fats"]}, "Did you mean 'fast'"),
    ],
)
def test_a_label_that_cannot_be_shown_is_refused(show, message):
    with pytest.raises(InputError, match=message):
        made_up.study(show=show)


def test_labels_stay_text():
    study = made_up.study(show={"labels": {"net": AWKWARD, "fast": "=cmd|x", "slow": "'@a"}})
    made_up.record(study, target="fast")
    texts, page = texts_of(study), without_figures(publish(study))
    assert r"| \[A\&B\] 50% \$x\_1\$ \#2 {\~^\\} \<b\>\|\*é |" in texts["speedup.md"]
    assert "&lt;b&gt;" in page
    assert "<b>|" not in page
    with (study.results / "tables/labels.csv").open(encoding="utf-8") as file:
        assert [row["label"] for row in csv.DictReader(file)][1:3] == ["''@a", "'=cmd|x"]
    assert list(read_table(study.results, "labels").label)[1:3] == ["'@a", "=cmd|x"]


def test_numbers_and_methods_come_from_the_records():
    study = made_up.study()
    for target, rates in {"slow": [99, 100, 101], "fast": [230, 250, 272]}.items():
        for rate in rates:
            made_up.record(study, target=target, rate=rate, libraries={"torch": "9.9"})
    made_up.record(study, target="fast", status="oom", libraries={"torch": "9.9"})
    texts = texts_of(study)
    numbers = dict(re.findall(r"set\{made-up/(.*?)\}\{(.*)\}", texts["numbers.tex"]))
    assert numbers["speedup/net/fast/tuned/speedup"] == "2.5"
    assert numbers["speedup/net/fast/tuned/speedup_interval"] == "2.0--3.1"
    assert numbers["overall/fast/tuned/baseline_samples_per_second"] == "100"
    assert "| net | fast | 3 | 250 | 2.5× | 2.0–3.1× |" in texts["speedup.md"]
    for fact in ("Z9, 1 thread", "PyTorch 9.9", "from 3 runs", "1 run ran out of memory"):
        assert fact in texts["methods.md"]


def everything_of(study, texts):
    tables = study.results / "tables"
    for name, text in texts.items():
        made_up.save(tables / name, text)
    yield f"\\input{{{tables}/numbers}}\\section{{Methods}}\\input{{{tables}/methods}}"
    names = re.findall(r"set\{.*?/(.*?)\}\{", texts["numbers.tex"])
    yield "\n".join(
        [
            r"\par\begingroup\raggedright",
            *(f"\\result[{study.name}]{{{n}}}" for n in names),
            r"\par\endgroup",
        ]
    )
    for figure in sorted(study.results.glob("figures/*.pdf")):
        kind = "figure" if figure.stem.endswith("-column") else "figure*"
        picture = f"\\includegraphics[width=\\linewidth]{{{figure}}}"
        yield f"\\begin{{{kind}}}[p]{picture}\\input{{{figure.with_suffix('')}}}\\end{{{kind}}}"
    yield r"\clearpage"
    with_rows = (name for name in CAPTIONS if f"{name}.tex" in texts)
    yield from (f"\\input{{{tables}/{name}}}\\clearpage" for name in with_rows)


def test_a_cited_number_that_is_in_doubt_gets_a_star_and_a_warning():
    if not os.environ.get("CI") and not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and Poppler")
    made_up.record(study := made_up.study(repeats=1), hardware={"lock_failed": True})
    made_up.record(study, target="fast", rate=200)
    made_up.save("numbers.tex", texts_of(study)["numbers.tex"])
    speedup, rate = (
        f"\\result{{speedup/net/fast/tuned/{c}}}" for c in ("speedup", "samples_per_second")
    )
    body = rf"A{speedup}B{rate}C${speedup}$D\renewcommand{{\timetrialdoubt}}[2]{{}}{speedup}E"
    made_up.save(
        "p.tex",
        rf"\documentclass{{article}}\input{{numbers}}\begin{{document}}{body}\end{{document}}",
    )
    log = command("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "p").stdout
    assert log.replace("\n", "").count("speedup/net/fast/tuned/speedup is in doubt: no lock") == 2
    assert "A2.0*B200C2.0*D2.0E" in command("pdftotext", "p.pdf", "-").stdout.replace(" ", "")


@pytest.mark.slow
def test_an_ieee_paper_takes_every_figure_table_and_number_with_no_overfull_box():
    if not os.environ.get("CI") and not (shutil.which("pdflatex") and shutil.which("pdffonts")):
        pytest.skip("needs pdflatex with IEEEtran, and Poppler")
    paper = large_studies.like_the_paper()
    publish(paper := paper.model_copy(update={"show": paper.show.model_copy(update=NO_CAPTIONS)}))
    large = large_studies.of_size(10, 8, ["stock", "tuned"])
    parts = [*everything_of(paper, texts_of(paper)), *everything_of(large, texts_of(large))]
    sweep = {"sweep": {"batch_size": [8, 16, 32]}, "job": {"samples": 10**9, "runs": 12}}
    swept = made_up.study(name="swept", workloads={"net": made_up.RESNET | sweep})
    for (size, point), target, repeat in product(
        enumerate(swept.workloads, 1), swept.targets, (1, 2)
    ):
        made_up.record(swept, point, target, 100 * size + repeat, repeat)
    parts += everything_of(swept, texts_of(swept))
    made_up.save("everything.tex", "\n".join(parts))
    shutil.copy(Path(__file__).with_name("sample_paper.tex"), ".")
    command("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "sample_paper")
    log = Path("sample_paper.log").read_text(errors="replace")
    assert re.findall("Overfull.*|Float too large.*|Missing character.*", log) == []
    assert (
        log.count("Graphic file"),
        set(
            re.findall(
                r"label\{tab:.*?:([\w-]+)",
                str([p.read_text() for p in Path("results").rglob("*.tex")]),
            )
        ),
    ) == (20, set(CAPTIONS))
    fonts = command("pdffonts", "sample_paper.pdf").stdout.splitlines()[2:]
    assert [font for font in fonts if "Type 3" in font or font.split()[-5] != "yes"] == []
    text = subprocess.check_output(["pdftotext", "-layout", "sample_paper.pdf", "-"], text=True)
    assert "[A&B] 50% $x_1$ #2" in text
