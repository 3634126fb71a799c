import re
from pathlib import Path

import pytest

import made_up
from drawing import figure_function
from made_up import ONE_THREAD, RESNET
from studies import (
    GOAL,
    aggregate,
    five_runs_each,
    gpus,
    priced,
    publish,
    stretch,
    two_recipes,
    without_figures,
)
from timetrial.analysis.tables import read_table
from timetrial.planning.targets import with_targets
from timetrial.publish import report
from timetrial.publish.text.sentences import answers
from timetrial.publish.text.wording import number, with_span
from timetrial.records.store import read_records
from timetrial.study.settings import Published


def measured(rates, **changes):
    study = made_up.study(**changes)
    for target, of_target in rates.items():
        for rate in of_target:
            made_up.record(study, target=target, rate=rate)
    return study


def tables(study, *names):
    aggregate(study)
    return [read_table(study.results, name) for name in names]


@pytest.mark.parametrize(
    ("rates", "sentence"),
    [
        (
            {"slow": [100, 100], "fast": [250, 250]},
            "fast trains 2.50× as fast as slow on net (95% interval 2.50–2.50×).",
        ),
        (
            {"slow": [100], "fast": [50]},
            "0.50× as fast as slow on net (too few runs for an interval).",
        ),
        (
            {"slow": [100, 101], "fast": [100, 101]},
            "(95% interval 0.97–1.03×, so they are equivalent within 5%).",
        ),
        (
            {"slow": [50, 200], "fast": [150, 600]},
            "Inconclusive: fast trains 0.04–204× as fast as slow on net (95% interval; the "
            "estimate is 3.0×). The runs vary by 98% and the baseline's by 98%, so 12 repeats may "
            "not settle it. Make the runs longer, or use a quieter machine.",
        ),
        ({"fast": [1]}, "There is no speedup yet: the baseline, slow, has no finished run."),
        ({"slow": [1]}, "no other target has finished a workload that slow has."),
        ({}, "There is no speedup yet: no run has finished."),
    ],
)
def test_the_answer_is_one_sentence(rates, sentence):
    (answer,) = answers(*tables(measured(rates), "overall", "speedup"))
    assert answer.endswith(sentence)


def test_an_average_says_how_many_workloads_it_covers():
    study = measured(
        {"slow": [100], "fast": [200]}, workloads=dict.fromkeys(["net", "b", "c"], RESNET)
    )
    made_up.record(study, "b", "slow", rate=100)
    made_up.record(study, "b", "fast", rate=800, effective={"precision": "bf16"})
    (answer,) = answers(*tables(study, "overall", "speedup"))
    assert "4.0× as fast as slow on average over 2 of 3 workloads" in answer
    assert answer.endswith("but the runs were not like for like. Doubt: different precision.")


@pytest.mark.parametrize(
    ("value", "text"), [(12345.6, "12,300"), (99.96, "100"), (7.126, "7.13"), (0.01234, "0.0123")]
)
def test_numbers_have_no_exponent(value, text):
    assert number(value) == text


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((1.5432, 1.381, 1.712), "1.54× (1.38–1.71×)"),
        ((2.3456, 1.9, 2.9), "2.3× (1.9–2.9×)"),
        ((23.456, 15.1, 36.4), "23× (15–36×)"),
        ((2.0, 0.04, 100.0), "2.0× (0.04–100×)"),
        ((1.23456, 1.2345, 1.2346), "1.23× (1.23–1.23×)"),
        ((1.35, 1.04, 1.78), "1.4× (1.04–1.8×)"),
        ((1.003, 1.001, 1.005), "1.00× (1.001–1.005×)"),
        ((1.23456, None, None), "1.2×"),
        ((0.814, 0.77, 0.861, "%"), "81% (77–86%)"),
        ((4321.0, 3700.0, 5046.0, ""), "4,300 (3,700–5,000)"),
    ],
)
def test_a_number_has_no_more_digits_than_its_interval_supports(values, text):
    assert with_span(*values) == text


def test_the_speedup_figure_shows_each_run_the_interval_and_a_line_at_one():
    study = measured({"slow": [100, 100], "fast": [190, 200, 210]})
    speedup, runs = tables(study, "speedup", "runs")
    (axes,) = figure_function("speedup")(speedup, runs).axes
    drawn = [list(line.get_xdata()) for line in axes.lines]
    assert [1, 1] in drawn
    dots = axes.collections[1].get_offsets()[:, 0]
    assert list(dots) == pytest.approx([1, 1, 1.9, 2.0, 2.1])
    assert pytest.approx([speedup.ci_low[1], speedup.ci_high[1]]) in drawn
    assert {label.get_text() for label in axes.get_yticklabels()} == {"Classification", "net"}


@pytest.mark.parametrize("rates", [{}, {"fast": [5]}, {"slow": [1, 2], "fast": [900, 9000]}])
def test_a_partial_study_is_published_with_its_gaps(rates):
    targets = dict.fromkeys(["slow", "fast", "small"], ONE_THREAD)
    study = measured(rates, targets=targets, recipes=["stock", "tuned"])
    if rates:
        made_up.record(
            study, target="small", status="oom", samples=None, effective={"threads": None}
        )
    page = without_figures(publish(study))
    assert "not measured" in page
    assert ("out of memory" in page) == bool(rates)
    assert not re.search(r"\b(nan|None|NA)\b", page)


def test_the_report_is_one_page_that_opens_with_the_answer():
    page = publish(measured({"slow": [100], "fast": [200]}))
    assert re.search(r"<body>\s*<h1>Inconclusive: fast trains 2.0× as fast as slow", page)
    assert re.findall(r'(?:src|srcset)="(.{10})', page) == ["data:image"] * 8
    links = set(re.findall(r'href="(.*?)"', page))
    files = {link for link in links if not link.startswith("#")}
    assert {link[1:] for link in links - files} == set(re.findall(r'id="(.*?)"', page))
    assert {Path("results/made-up", file) for file in files} == set(
        Path("results/made-up/runs").rglob("*.json")
    )
    assert '<a href="#net/fast/tuned">2.0×</a>' in page
    assert "A &lt;caveat&gt;." in page


def test_the_same_records_give_the_same_files():
    study = measured({"slow": [100, 110], "fast": [200, 190]})

    def files():
        publish(study)
        return {path: path.read_bytes() for path in Path("results").rglob("*.*")}

    assert files() == files()


def test_the_report_separates_hardware_from_software():
    page = publish(two_recipes())
    assert re.search(
        r"fast with tuned trains 6.0× \(.*\) as fast as slow with stock over 1 workload: "
        r"2.00× \(.*\) from hardware, times 3.00× \(.*\) from software",
        page,
    )


def test_an_open_entry_is_labelled_in_every_figure_and_sentence():
    study = five_runs_each(GOAL | {"open": {"fast": {"batch_size": 64}}})
    page = without_figures(publish(study))
    assert "<h1>fast (open) reaches top-1 0.800 on net 3.0× as fast as slow" in page
    assert "1.5× from the samples needed, times 2.0× from the time for each" in page
    figures = list((study.results / "figures").glob("*.svg"))
    assert len(figures) == 12
    for figure in figures:
        assert re.search(r"<!--.*\(open", figure.read_text(encoding="utf-8")), figure
    publish(made_up.study())
    assert not (study.results / "figures/time_to_quality.pdf").exists()


def test_a_study_of_projections_alone_shows_nothing_as_measured():
    stretch(study := priced(1, 2), "slow", 100)
    stretch(study, "fast", 400)
    page = without_figures(publish(study))
    assert "<h1>Projected, not measured" in page
    assert "trains 4.0× as fast as slow" in page
    assert re.findall("<h2>(.*)</h2>", page)[:2] == ["Projected, not measured", "Systems"]


def test_scaling_and_what_others_published_are_in_the_report():
    made_up.save("times.csv", "system,benchmark,minutes\na100,net,0.5\n<b>,net,1")
    more = {"graphcore": True, "published": {"paper": Published(path="times.csv")}}
    study = gpus({"a100": 100, "a100x4": 324, "gh200": 180}).model_copy(update=more)
    page = without_figures(publish(study))
    for text in (
        "One GH200 equals 2.0 A100s",
        "81%",
        "-33.3%",
        "&lt;b&gt;",
        "5.879",
        "23.7%",
        "41.3%",
    ):
        assert text in page
    assert not re.search(r"\b(nan|None|NA)\b", page)


def test_a_large_report_links_to_the_rows_and_images_that_it_has_no_room_for(monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 1)
    study = with_targets(typed := two_recipes(), read_records(typed.runs_dir), made_up.LAPTOP)
    aggregate(study)
    figure = made_up.save(study.results / "figures/speedup.svg", "<svg/>" + " " * 2_000_000)
    report.write_report(study, [], ["speedup"])
    page = (study.results / "report.html").read_text()
    assert f'src="figures/{figure.name}"' in page and len(page) < 100_000
    assert page.count('<a href="runs/') == 5 and "These are the first 5 of " in page
