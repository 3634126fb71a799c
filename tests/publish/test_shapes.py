"""The report reads right for a study of any shape. The records are made up."""

import html
import re
from itertools import combinations, product

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import made_up
import shapes
from drawing import figure_function
from made_up import ONE_THREAD, RESNET
from running import table
from studies import aggregate, publish, run_code_of, without_figures
from timetrial import figures
from timetrial.planning.targets import with_targets
from timetrial.publish.contents import figure_notebooks
from timetrial.publish.documents import documents
from timetrial.publish.drawing.page import COLUMN, PAGE
from timetrial.publish.report import write_report
from timetrial.records.store import read_records
from timetrial.running.summary import summary

# The words that speak of each thing that a study may have.
WORDS = {
    "comparison": r"baseline|equivalent|relative to|each comparison|each ratio|every target",
    "speedup": r"speedup|welch",
    "targets": r"two targets|every target|where targets|each target",
    "average": r"an average|the average|on average",
    "interval": r"95%|whole interval|intervals cover|\bbars:|dots:|markers:|are geometric means",
    "recipe": r"recipe|tuned",
    "whole job": r"whole job|trained model",
    "steps": r"warm-up|a step\b|samples a second|throughput is|throughput counts",
    "quality": r"quality is|validation|evaluation",
    "command": r"command",
    "processes": r"several processes|slowest process|batchnorm|batch normalisation",
    "GPU": r"gpu",
    "probes": r"compute alone|utilisation|energy",
    "price": r"cost|price",
    "break-even": r"break-even",
    "open entry": r"open entr",
    "weak scaling": r"weak scaling",
}
BUILT_IN = {"recipe", "whole job", "steps", "quality"}
HAS = {
    "one script": {"interval", "steps", "command", "price"},
    "whole command": {"interval", "command"},
    "two recipes": BUILT_IN | {"comparison", "speedup", "interval"},
    "sweep": BUILT_IN | {"speedup", "interval"},
    "one repeat": BUILT_IN | {"comparison", "speedup", "targets", "processes", "GPU"},
    "paper": set(WORDS) - {"command", "open entry", "weak scaling"},
}


def written(study):
    """The text of each document, of the page and of the terminal."""
    aggregate(study)
    stored = read_records(study.runs_dir)
    study = with_targets(study, stored, made_up.LAPTOP)
    texts = documents(study, stored.live, study.results)
    write_report(study, [], [])
    page = (study.results / "report.html").read_text(encoding="utf-8")
    page = html.unescape(re.sub(r"(?s)<head>.*</head>|<[^>]*>", " ", page))
    return texts | {"page": " ".join(page.split()), "terminal": summary(study)}


def laid_out(study, monkeypatch):
    """Each figure that the report shows, at both widths, without the wait for its files."""
    found = {}

    def keep(_, name, draw, *tables):
        for width in (COLUMN, PAGE):
            found[name, width] = draw(*tables, width)
            found[name, width].draw_without_rendering()

    monkeypatch.setattr(figures, "save_figure", keep)
    has_forecasts = not figures.shown_table(study.results, "forecast").empty
    has_steps = figures.shown_table(study.results, "breakdown").step_seconds.notna().any()
    for name, path in figure_notebooks(study, has_forecasts).items():
        if name != "breakdown" or has_steps:
            run_code_of(path, study.results)
    return found


def drawn_labels(figure: Figure, monkeypatch):
    """The box of each text that is really drawn, which leaves out the ticks beyond an axis."""
    boxes = []

    def note(text, renderer):
        if text.get_visible() and text.get_text().strip():
            boxes.append((text.get_text(), Text.get_window_extent(text, renderer)))

    figure.set_layout_engine(None)
    with monkeypatch.context() as patched:
        patched.setattr(Text, "draw", note)
        figure.draw_without_rendering()
    return boxes


@pytest.mark.parametrize(
    "shape",
    [*(name for name in HAS if name != "paper"), pytest.param("paper", marks=pytest.mark.slow)],
)
def test_no_labels_overlap_and_no_sentence_is_about_what_the_study_lacks(shape, monkeypatch):
    texts = written(study := shapes.SHAPES[shape]())
    texts = {name: text for name, text in texts.items() if not name.endswith(".tex")}
    overlaps = []
    for case, figure in laid_out(study, monkeypatch).items():
        labels = drawn_labels(figure, monkeypatch)
        texts[case] = " ".join(" ".join(text for text, _ in labels).split())
        for (one, box), (other, beside) in combinations(labels, 2):
            if box.padded(-0.5).overlaps(beside.padded(-0.5)):
                overlaps.append((case, one, other))
    lacking = "|".join(words for thing, words in WORDS.items() if thing not in HAS[shape])
    said = {name: re.findall(f".{{0,30}}(?:{lacking})", text, re.I) for name, text in texts.items()}
    assert (overlaps, {name: found for name, found in said.items() if found}) == ([], {})


@pytest.mark.parametrize("shape", [name for name in HAS if name != "paper"])
def test_the_terminal_gets_one_screen_with_every_kind_of_doubt(shape):
    assert_fits_one_screen(shapes.SHAPES[shape]())


def test_a_sweep_of_200_points_ends_in_one_screen():
    swept = shapes.SCRIPT | {"command": "python train.py {n}", "sweep": {"n": list(range(200))}}
    study = made_up.study(workloads={"train": swept}, repeats=1)
    for number, name in enumerate(study.workloads):
        for target in study.targets:
            shapes.script_run(study, name, target, 100 + number)
    assert "n=199" in assert_fits_one_screen(study)


def assert_fits_one_screen(study):
    text = written(study)["terminal"]
    assert len(text.splitlines()) <= 20 and max(map(len, text.splitlines())) <= 120, text
    kinds = {kind for row in table(study.name, "speedup") for kind in row["doubts"].split("; ")}
    assert [kind for kind in kinds - {"unchecked data"} if kind not in text] == []
    assert "unchecked data" not in text and text.count("\n- ") <= 3
    return text


def drawn(study, name, *tables):
    return figure_function(name)(*(figures.shown_table(study.results, each) for each in tables))


def test_one_target_has_no_speedup_in_its_report_and_no_empty_files():
    page = without_figures(publish(study := shapes.one_script()))
    assert re.findall("<h2>(.*)</h2>", page)[:2] == [
        "Throughput and total time",
        "Where the time goes",
    ]
    assert page.count("<img") == 2
    assert not [*study.results.glob("figures/speedup*"), *study.results.glob("tables/gains.[mt]*")]
    assert (study.results / "tables/gains.csv").exists()
    assert (
        "| train | my-laptop | 3 | 431 | 404–459 |"
        in (study.results / "tables/speedup.md").read_text()
    )


def test_the_throughput_figure_draws_the_intervals_of_its_table():
    row = aggregate(study := shapes.one_script())["my-laptop"]
    figure = drawn(study, "throughput", "speedup", "runs")
    for axes, column in zip(figure.axes, ["samples_per_second", "total_seconds"], strict=True):
        ends = [float(row[f"{column}_{end}"]) for end in ("low", "high")]
        assert pytest.approx(ends) in [list(line.get_xdata()) for line in axes.lines]


def test_the_breakdown_has_the_milliseconds_of_a_step_and_no_start_up():
    """100 steps in 4 s, a fifth of which waits for input."""
    study = made_up.study(workloads={"train": shapes.SCRIPT}, repeats=1)
    shapes.script_run(study, "train", "slow", 250)
    aggregate(study)
    (axes,) = drawn(study, "breakdown", "breakdown").axes
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([8, 32])
    assert {"40.0 ms", "8.00", "32.0"} <= {text.get_text() for text in axes.texts}


def test_gpus_and_cores_have_axes_of_their_own():
    aggregate(study := shapes.one_repeat())
    figure = drawn(study, "scaling", "speedup", "scaling")
    assert [axes.get_xlabel() for axes in figure.axes] == ["CPU cores", "GPUs"]


def test_the_methods_name_the_models_and_say_that_a_script_was_stopped():
    lora = "We trained Qwen/Qwen2.5-0.5B (pretrained, LoRA of rank 16) on alpaca."
    assert lora in written(shapes.two_recipes())["methods.md"]
    assert "It was stopped after 100 timed steps." in written(shapes.one_script())["methods.md"]


def test_a_mean_has_the_same_digits_everywhere():
    study = made_up.study(workloads={"train": shapes.SCRIPT}, targets={"slow": ONE_THREAD})
    for noise in (1 / 1.2, 1, 1.2):
        shapes.script_run(study, "train", "slow", 432.1 * noise)
    texts = written(study)
    assert "trains at 432 samples/s on slow (95% interval 275–680, 3 runs)" in texts["terminal"]
    assert "| 432 | 275–680 |" in texts["speedup.md"]
    for macro in ("samples_per_second}{432}", "samples_per_second_interval}{275--680}"):
        assert f"speedup/train/slow/tuned/{macro}" in texts["numbers.tex"]


def test_a_small_share_keeps_its_digits_and_has_no_exponent():
    study = made_up.study(workloads={"net": RESNET}, forecast=3e-7, repeats=1)
    made_up.record(study, purpose={"forecast": 3e-7}, effective={"steps": 100})
    texts = written(study)
    for name in ("page", "terminal", "methods.md", "forecast.md"):
        assert "0.00003%" in texts[name] and "e-0" not in texts[name]
    assert r"forecast/net/slow/tuned/share}{0.00003\%}" in texts["numbers.tex"]
    # 3e-7 of 50 s, in a run of 83.5 s
    assert r"net/cpu/tuned/copy/share}{0.000018\%}" in written(shapes.one_repeat())["numbers.tex"]


def test_the_terminal_names_the_runs_that_failed_beside_finished_ones():
    study = made_up.study(repeats=2)
    for target, repeat in product(study.targets, (1, 2)):
        has_failed = (target, repeat) == ("fast", 2)
        made_up.record(
            study, target=target, repeat=repeat, status="diverged" if has_failed else "ok"
        )
    assert "Diverged in 1 run (net on fast)." in written(study)["terminal"]
