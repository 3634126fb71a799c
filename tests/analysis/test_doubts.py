"""Each doubt is planted in copies of the example's real records, and followed to every output."""

import re
import shutil
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from matplotlib.text import Text

import made_up
from drawing import figure_function
from made_up import ONE_THREAD, RESNET, TWO_THREADS, save
from running import command, table, write_study
from studies import aggregate, five_runs_each
from timetrial.analysis.columns import COLUMNS, column_types
from timetrial.analysis.tables import build_tables, read_table, write_tables
from timetrial.common.files import PROJECT
from timetrial.publish.documents import documents
from timetrial.publish.shown import shown_table
from timetrial.publish.text import sentences
from timetrial.records.format import Record
from timetrial.records.matching import cell_fingerprint
from timetrial.records.store import read_records
from timetrial.running.freshness import caveats
from timetrial.study.loading import load_study
from timetrial.study.settings import MEASUREMENT
from timetrial.study.yaml_files import read_yaml

WORKLOAD, RECIPE = "unet-camvid", "tuned"
BASELINE, TARGET, THIRD = "one-thread", "two-threads", "two-processes"
OWN, PAIR = "in its own runs", "only in a comparison"
ONE, ALL = [3], [1, 2, 3]  # the repeats that are changed
STALL = {"curve_steps": [1, 2, 3, 4], "curve_seconds": [1, 2, 30, 31], "curve_losses": [1] * 4}

# The kind of doubt, the runs that are changed and how, where it lies, and `comparable` after it.
PLANTED = [
    ("mixed hardware", ONE, {"hardware": {"cpu": "Slower CPU"}}, OWN, "false"),
    ("different data", ALL, {"hashes": {"data": "other"}}, PAIR, "false"),
    ("different sample order", ONE, {"hashes": {"order": "other"}}, OWN, "false"),
    ("different precision", ALL, {"effective": {"precision": "fp16"}}, PAIR, "false"),
    ("unchecked untrained output", ONE, {"probes": {"untrained_output": None}}, OWN, ""),
    ("unchecked TF32", ALL, {"effective": {"tf32_matmul": None}}, OWN, ""),
    ("different compilation", ALL, {"effective": {"compile": True}}, PAIR, "true"),
    ("different libraries", ALL, {"libraries": {"torch": "1.0"}}, PAIR, "true"),
    ("different environment", ALL, {"environment": {"MKL_CBWR": "AVX2"}}, PAIR, "true"),
    ("different quality", ALL, {"quality": {"scores": {"miou": 0.9}}}, PAIR, "true"),
    ("busy machine", ALL, {"usage": {"cpu_share_of_others": 0.5}}, OWN, "true"),
    ("unknown load", ONE, {"usage": {"cpu_share_of_others": None}}, OWN, "true"),
    ("no lock", ONE, {"hardware": {"lock_failed": True}}, OWN, "true"),
    ("stalled training", ONE, {"losses": STALL}, OWN, "true"),
    ("outlier", ONE, {"clocks": {"train": 300}}, OWN, "true"),
    ("short runs", ALL, {"clocks": {"train": 0.5}, "samples": 7}, OWN, "true"),
    ("failed compilation", ALL, {"effective": {"compile_failed": True}}, OWN, "true"),
    ("host-bound", ONE, {"usage": {"busy_by_kernels": 0.4}}, OWN, "true"),
    ("unsure busy share", ONE, {"usage": {"busy_by_kernels": 1.4}}, OWN, "true"),
    ("no CUDA graph", ONE, {"effective": {"why_no_graph": "it failed"}}, OWN, "true"),
    ("different padding", ALL, {"effective": {"few_lengths": True}}, PAIR, "false"),
    ("late compilation", ONE, {"effective": {"compiled_on_the_clock": 1}}, OWN, "true"),
    ("data on disk", ONE, {"effective": {"data_in": "disk"}}, OWN, "true"),
    ("unpinned batches", ONE, {"effective": {"device": "cuda", "pinned": False}}, OWN, "true"),
    ("clock mismatch", ONE, {"clocks": {"train_by_events": 1}}, OWN, "true"),
    ("overridden settings", ALL, {"overridden": {"mkldnn": ["True", "False"]}}, OWN, "true"),
    ("emulated bf16", ALL, {"effective": {"precision": "bf16"}}, OWN, "false"),
    ("old protocol", ONE, {"protocol": None, "hashes": {"code": "older"}}, OWN, "true"),
]
FIGURES = {
    "speedup": (figure_function("speedup"), "speedup", "runs"),
    "by_task": (figure_function("by_task"), "speedup", "groups"),
    "throughput": (figure_function("throughput"), "speedup", "runs"),
    "breakdown": (figure_function("breakdown"), "breakdown"),
    "learning": (figure_function("learning"), "speedup", "curves"),
    "scaling": (figure_function("scaling"), "speedup", "scaling"),
}


@cache
def example_records():
    live = read_records(PROJECT / "tests/fixtures/first-release/runs").live
    return [record for record in live if record.purpose == MEASUREMENT]


def changed(record, changes):
    fields = record.model_dump()
    for key, value in changes.items():
        fields[key] = (fields[key] or {}) | value if isinstance(value, dict) else value
    return Record.model_validate(fields)


def example_with(target, repeats, changes):
    """The example, with prices, typed times and a second recipe, so that every table has rows."""
    settings = read_yaml(PROJECT / "config/example.yaml")
    settings["datasets"] = {k: v | {"path": k} for k, v in settings["datasets"].items()}
    for each in settings["targets"].values():
        each["price_per_hour"] = 1
    cells = product(settings["workloads"], settings["targets"])
    save("times.csv", "system,benchmark,minutes\n" + "".join(f"{t},{w},1\n" for w, t in cells))
    more = {"recipes": ["tuned", "stock"], "published": {"paper": {"path": "times.csv"}}}
    study, records = load_study([Path(write_study(settings | more))]), []
    for real, recipe in product(example_records(), study.recipes):
        cell = real.workload, real.target, recipe
        names = {"recipe": recipe, "run_id": real.run_id + recipe}
        names |= {"fingerprint": cell_fingerprint(study, cell), "environment": {}}
        pace = real.clocks.train / real.losses.curve_steps[-1]  # two real runs changed theirs
        steady = {"curve_seconds": [step * pace for step in real.losses.curve_steps]}
        record = changed(real, names | {"hardware": {"native_bf16": False}, "losses": steady})
        is_planted = cell == (WORKLOAD, target, RECIPE) and real.repeat in repeats
        records.append(changed(record, changes) if is_planted else record)
    write_tables(build_tables(study, records), study.results)
    return study, records


def depends_on(name, row, target, where):
    """Whether a row of that table uses the changed runs in a way that the doubt concerns."""
    groups = ("segmentation", "CNN")
    if name in ("overall", "groups"):
        is_ours = name == "overall" or row.group in groups
    else:
        is_ours = row.workload in (WORKLOAD, "")
    if not is_ours or row.recipe != RECIPE:
        return False
    if name in ("breakdown", "efficiency", "comparison", "gains"):
        return row.target == target and (where == OWN or name == "gains")
    if row.target == BASELINE:
        return target == BASELINE and where == OWN
    return target in (BASELINE, row.target)


def figure_text(study, name):
    draw, *tables = FIGURES[name]
    figure = draw(*(shown_table(study.results, each) for each in tables))
    return [" ".join(text.get_text().split()) for text in figure.findobj(Text)]


def test_the_example_at_a_steady_pace_has_no_doubt():
    study, records = example_with(TARGET, [], {})
    for name in COLUMNS:
        if "doubts" in column_types(name):
            assert set(read_table(study.results, name).doubts) <= {""}, name
    assert "/doubts}{" not in documents(study, records, study.results)["numbers.tex"]
    assert "oubt" not in str(sentences.headlines(study.results))
    for name in FIGURES:
        assert not re.search("[*†]", str(figure_text(study, name)))


@pytest.mark.parametrize(
    ("target", "kind", "repeats", "changes", "where", "comparable"),
    [(TARGET, *row) for row in PLANTED]
    + [(BASELINE, *row) for row in PLANTED[:2] + PLANTED[10:11]],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubt_reaches_every_output_that_depends_on_it_and_no_other(
    target, kind, repeats, changes, where, comparable
):
    study, records = example_with(target, repeats, changes)
    texts = documents(study, records, study.results)
    tables = {name: shown_table(study.results, name) for name in COLUMNS}
    # What a recipe is for, and its runs' quality, differ between recipes without any doubt.
    in_gains = kind not in ("different precision", "different compilation", "different padding")
    for name in (
        "speedup",
        "overall",
        "groups",
        "gains",
        "scaling",
        "cost",
        "breakdown",
        "efficiency",
        "comparison",
    ):
        assert len(tables[name]), name
        for row in tables[name].itertuples():
            expected = depends_on(name, row, target, where) and (in_gains or name != "gains")
            assert (kind in row.doubts.split("; ")) == expected, (name, row)
            assert expected or not row.doubts, (name, row)
            if name in ("speedup", "overall", "groups", "scaling") and row.target != BASELINE:
                assert row.comparable == (comparable if expected else "true"), (name, row)
            is_printed = name != "breakdown" and (name != "gains" or row.workload)
            if expected and is_printed:
                note = row.note.split("; ")[-1].replace("_", "\\_")
                assert note in texts[f"{name}.md"], name
                assert " ".join(note.split()[:2]) in texts[f"{name}.tex"], name

    marked = {r.run_id for r in tables["runs"].itertuples() if kind in r.doubts}
    assert marked <= {r.run_id for r in records if r.cell == (WORKLOAD, target, RECIPE)}
    assert bool(marked) == (where == OWN)

    macros = dict(re.findall(r"timetrialset\{example/(.*)/doubts\}\{(.*)\}", texts["numbers.tex"]))
    for each in (TARGET, THIRD):
        row, is_doubted = f"speedup/{WORKLOAD}/{each}/{RECIPE}", target in (BASELINE, each)
        for name in (
            f"{row}/speedup",
            f"{row}/speedup_interval",
            f"overall/{each}/{RECIPE}/speedup",
        ):
            assert (kind in macros.get(name, "")) == is_doubted, name
        assert (f"{row}/samples_per_second" in macros) == (each == target and where == OWN)
    assert not [name for name in macros if re.search("resnet18|bccd|stock", name)]

    for sentence in sentences.headlines(study.results):
        is_doubted = "tuned recipe" in sentence and (target == BASELINE or target in sentence)
        assert (kind in sentence) == is_doubted, sentence
        assert ("like for like" in sentence) == (is_doubted and comparable != "true"), sentence
    assert not (
        kind == "mixed hardware" and kind in str(sentences.cause_sentences(tables["speedup"]))
    )
    for sentence in sentences.cause_sentences(tables["speedup"]):
        is_doubted = re.match(
            rf"{WORKLOAD} on {'.*' if target == BASELINE else target} \(tuned", sentence
        )
        assert (kind in sentence) == bool(is_doubted), sentence
    assert (kind in str(sentences.gain_sentences(tables["gains"]))) == in_gains
    assert kind in texts["methods.md"]

    for name in FIGURES:
        found, is_ratio = figure_text(study, name), name in ("speedup", "by_task", "scaling")
        mark = "†" if is_ratio and comparable == "false" else "*"
        count = int(where == OWN)
        if is_ratio:
            count = 1 if target == TARGET else 2 + (name != "scaling" and where == OWN)
        assert (kind in str(found)) == bool(count), name
        assert sum(text.rstrip(")").endswith(mark) for text in found) == count * (
            1 + (name == "throughput")
        ), name


def test_baseline_runs_from_a_slower_cpu_make_the_headline_not_comparable_until_they_are_retired():
    settings = {"name": "made-up", "workloads": {"net": RESNET}}
    file = write_study(settings | {"targets": {"slow": ONE_THREAD, "fast": TWO_THREADS}})
    study = load_study([Path(file)])
    for noise in (0.99, 1, 1.01):
        made_up.record(study, rate=100 * noise)
        made_up.record(study, rate=34 * noise, hardware={"cpu": "Old Z1"})
        made_up.record(study, target="fast", rate=117 * noise, effective={"threads": 2})
    assert aggregate(study)["fast"]["comparable"] == "false"
    assert "not like for like. Doubt: mixed hardware." in sentences.headlines(study.results)[0]
    (scaling,) = table("made-up", "scaling")
    assert (scaling["comparable"], scaling["doubts"]) == ("false", "mixed hardware")
    (caveat,) = caveats(study, read_records(study.runs_dir), [])
    assert "3 records from Z9, 1 thread and 3 records from Old Z1, 1 thread" in caveat
    assert "`timetrial redo slow --on 'Old Z1, 1 thread'`" in caveat
    redo = "timetrial", "redo", "slow", "--configfile", file, "--on"
    assert "Did you mean 'Old Z1, 1 thread'?" in command(*redo, "Old Z1, 1", ok=False).stdout
    assert "Retired 3 records" in command(*redo, "Old Z1, 1 thread").stdout
    row = aggregate(study)["fast"]
    assert (row["speedup"], row["comparable"], row["verdict"]) == ("1.17", "true", "faster")


@pytest.mark.parametrize(("cpus", "flagged"), [("AB", "ab"), ("ABA", "b")])
def test_one_name_on_other_machines_for_other_workloads_is_flagged(cpus, flagged):
    study = made_up.study(workloads=dict.fromkeys("abc"[: len(cpus)], RESNET), repeats=1)
    for name, cpu in zip(study.workloads, cpus, strict=True):
        made_up.record(study, name)
        made_up.record(study, name, "fast", hardware={"cpu": cpu})
    aggregate(study)
    rows = [row for row in table("made-up", "speedup") if row["comparable"] == "false"]
    assert "".join(row["workload"] for row in rows) == flagged
    assert "ran on B, 1 thread, unlike other runs of this target" in rows[-1]["note"]
    assert table("made-up", "overall")[0]["comparable"] == "false"


def test_a_doubt_reaches_the_time_to_quality():
    study = five_runs_each()
    made_up.to_quality(study, "slow", 6, 30, hardware={"lock_failed": True})
    aggregate(study)
    slow, fast = table("made-up", "time_to_quality")
    assert ["no lock" in row["own_doubts"] for row in (slow, fast)] == [True, False]
    assert "baseline: other studies could not be locked out in 1 run" in fast["note"]
    assert "no lock" in sentences.headlines(study.results)[0]
    frames = (shown_table(study.results, name) for name in ("time_to_quality", "evaluations"))
    assert "no lock" in str(
        [t.get_text() for t in figure_function("time_to_quality")(*frames).findobj(Text)]
    )


@pytest.mark.parametrize(("growth", "words"), [(1, ""), (1.01, "9% longer"), (0.99, "9% shorter")])
def test_a_forecast_whose_steps_keep_changing_says_so(growth, words):
    study = made_up.study(repeats=1, forecast=0.1)
    seconds = [sum(growth**k + 0.004 * (-1) ** k for k in range(n)) for n in range(1, 11)]
    curve = {"curve_steps": list(range(1, 11)), "curve_seconds": seconds, "curve_losses": [1] * 10}
    more = {"losses": curve, "effective": {"steps": 100}, "quality": {"samples": 2}}
    made_up.record(study, purpose={"forecast": 0.1}, **more)
    aggregate(study)
    row = table("made-up", "forecast")[0]
    assert row["doubts"] == ("trend" if words else "")
    assert re.search(words.replace("9%", "(9|10|11)%"), row["note"])
    assert ("Doubt: trend." in sentences.headlines(study.results)[-1]) == bool(words)


def test_a_table_of_the_first_release_is_read_with_empty_new_columns():
    shutil.copytree(PROJECT / "tests/fixtures/released-tables", "old/tables")
    speedup = read_table("old", "speedup")
    assert list(speedup) == list(column_types("speedup"))
    assert (set(speedup.doubts), round(speedup.speedup[1], 3)) == ({""}, 1.657)
