"""Results that others published: MLPerf's logs, typed tables, and Graphcore's comparison."""

import json
import re
import shutil
from pathlib import Path

import pytest

import made_up
from made_up import save
from running import command, table
from studies import aggregate
from timetrial.analysis.external import graphcore, mlperf
from timetrial.analysis.external.published import published_rows, require_readable
from timetrial.analysis.external.typed_times import read_typed
from timetrial.common.errors import InputError

# Minutes in v1.0 and v1.1, by MLCommons' summarizer 1.1.0-rc4; and host CPUs in v1.1.
SCORES = {
    ("resnet", "closed", 16): (37.1152, 28.3345, 2),
    ("resnet", "closed", 64): (14.4846, 8.5037, 8),
    ("resnet", "closed", 128): (None, 5.6718, 16),
    ("resnet", "closed", 256): (None, 3.7949, 32),
    ("resnet", "closed", 8): (28.7709, 29.1466, 2),
    ("bert", "closed", 16): (34.4888, 32.6968, 2),
    ("bert", "closed", 64): (11.0759, 10.5637, 2),
    ("bert", "closed", 128): (None, 6.8585, 4),
    ("bert", "closed", 8): (21.6926, 20.0032, 2),
    ("bert", "open", 16): (27.7539, 26.0502, 2),
    ("bert", "open", 64): (9.3921, 8.2545, 2),
    ("bert", "open", 128): (None, 5.8787, 4),
}
TYPED = "system,benchmark,accelerators,minutes\nDGX Å,resnet,8,29.1\nPOD,bert,16,1234.5\n"


def read(path):
    return published_rows(made_up.study(published={"theirs": {"path": Path(path).absolute()}}))


def assert_all_twenty(rows):
    found = {(r["round"], r["benchmark"], r["division"], r["accelerators"]): r for r in rows}
    assert len(rows) == len(found) == 20
    for key, (old, new, cpus) in SCORES.items():
        assert found["v1.1", *key]["minutes"] == pytest.approx(new, abs=1e-4)
        assert found["v1.1", *key]["host_cpus"] == cpus
        assert old is None or found["v1.0", *key]["minutes"] == pytest.approx(old, abs=1e-4)


def test_the_logs_give_all_twenty_scores(samples):
    assert_all_twenty(read(samples / "mlperf"))
    (one,) = read(samples / "mlperf/training_results_v1.1/Graphcore/results/ipu-pod256-TF1")
    assert (one["system"], one["runs"], one["accelerators"]) == ("IPU-POD256", 5, 256)


def test_the_committed_times_are_those_of_the_logs(samples):
    output = command(
        "python", "-m", "timetrial.analysis.external.graphcore", samples / "mlperf"
    ).stdout
    assert output == (graphcore.FOLDER / "runs.csv").read_text(encoding="utf-8")


def test_graphcores_comparison_follows_from_the_committed_times():
    assert_all_twenty(graphcore.published_rows())
    rows = {
        (r["benchmark"], r["division"], r["accelerators"]): r for r in graphcore.comparison_rows()
    }
    assert [round(rows["resnet", "closed", n]["software_gain"], 3) for n in (16, 64)] == [
        0.237,
        0.413,
    ]
    largest = rows["resnet", "closed", 256]
    assert largest["scaling_efficiency"] == pytest.approx(28.3345 / 3.7949 / 16, abs=1e-4)
    assert largest["accelerators_per_cpu"] == 8
    assert rows["bert", "open", 64]["open_gain"] == pytest.approx(1 - 8.2545 / 10.5637, abs=1e-4)
    unmatched = [row for row in graphcore.announced_rows() if row["reproduced"] != "true"]
    assert [(row["announced"], row["reproduced"]) for row in unmatched] == [
        ("5.78", "false"),
        ("108", None),
    ]


def logs(minutes, benchmark="resnet"):
    folder = Path("tree/Acme/results/box", benchmark)
    for number, time in enumerate(minutes):
        events = [("run_start", 5, {}), ("run_stop", 5 + time * 60_000, {"status": "success"})]
        lines = (json.dumps({"key": k, "time_ms": t, "metadata": m}) for k, t, m in events)
        save(folder / f"result_{number}.txt", "".join(f"noise\n6: :::MLLOG {x}\n" for x in lines))
    return folder


@pytest.mark.parametrize("kept", [0, 80, -10])
def test_a_log_that_is_cut_off_is_named_and_counts_as_the_slowest(kept):
    log = logs([1, 2, 3, 4, 5]) / "result_0.txt"
    log.write_text(log.read_text()[:kept])
    (row,) = read("tree")
    assert (row["minutes"], row["system"], row["accelerators"]) == (4, "box", None)
    assert "result_0.txt is cut off" in row["note"]
    shutil.copy(log, log.with_name("result_3.txt"))
    (row,) = read("tree")
    assert row["minutes"] is None
    assert row["note"].startswith("no score: 2 of 5 runs missed")


def test_each_benchmark_has_its_own_rule_and_scaling():
    logs([1, 2, 3, 4, 5], "bert")
    logs([*[1] * 4, *[2] * 32, *[9] * 4], "unet3d")
    save(logs([1, 2, 3, 4, 5]) / "scaling.json", {"scaling_factor": 1.5})
    bert, resnet, unet = read("tree")
    assert [bert["minutes"], resnet["minutes"], unet["minutes"]] == [None, 4.5, 2]
    assert bert["note"] == "no score: 5 runs, and it needs 10"


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode("utf-8-sig"),
        TYPED.replace("\n", "\r\n").encode("cp1252"),
        TYPED.replace(",", "\t").encode("utf-16"),
        TYPED.replace(",", ";").encode(),
        TYPED.replace(",", ";").replace(".", ",").encode(),
        TYPED.replace(",", ";").replace(".", ",").replace("1234", "1.234").encode(),
        TYPED.replace("29.1", '"29,1"').replace("1234.5", '"1 234,5"').encode(),
        ("Table 2: times, in minutes\n,,,\n" + TYPED.replace("\n", "\n\n,,,\n")).encode(),
        TYPED.replace(
            "system,benchmark,accelerators,minutes", " Target, WORKLOAD,Accelerators,Time (minutes)"
        ).encode(),
        "seconds,benchmark,system,accelerators,page\n1746,resnet,DGX Å,8,3\n"
        "74070,bert,POD,16.0\n".encode(),
    ],
)
def test_a_typed_table_reads_the_same_however_it_was_saved(content):
    save("times.csv", "").write_bytes(content)
    rows = [
        [r[k] for k in ("system", "benchmark", "accelerators", "minutes")]
        for r in read("times.csv")
    ]
    assert rows == [["DGX Å", "resnet", 8, pytest.approx(29.1)], ["POD", "bert", 16, 1234.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TYPED.replace("29.1", "29,1"), "line 2: it has more cells than the header"),
        (TYPED.replace("1234.5", '"1,234"'), "line 3: '1,234' could be 1.2340 or 1234"),
        ("system;benchmark;minutes\na;b;1,5\na;c;1.234", "line 3: '1.234' could be"),
        (TYPED.replace("29.1", "1:30"), "line 2: '1:30' is not a time"),
        (TYPED.replace("29.1", "0"), "line 2: '0' is not a time"),
        (TYPED.replace(",8,", ",8.5,"), "accelerators: '8.5' is not a whole number"),
        (TYPED.replace("POD", ""), "line 3: it has no system"),
        (TYPED.replace("DGX", '"DGX'), "Check its quotation marks"),
        (TYPED.replace("minutes", "time"), "one of 'minutes', 'hours' and 'seconds'"),
        (TYPED.replace("accelerators", "acelerators"), "Did you mean 'accelerators'?"),
        ("a,b\n1,2", "it has no header row"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_typed(save("times.csv", text))


def test_a_missing_source_stops_all_but_a_rebuild_from_records():
    source = {"published": {"theirs": {"path": "absent.csv"}}}
    require_readable(made_up.study(measure="none", **source))
    with pytest.raises(InputError, match=r"published.theirs.path: absent.csv: it cannot be read"):
        require_readable(made_up.study(**source))


def test_a_typed_time_stands_beside_ours_and_enters_no_ratio():
    save("times.csv", "system,benchmark,minutes\nSlow,NET,2\nfast,net,1\nother,net,3\n")
    study = made_up.study(published={"paper": {"path": "times.csv"}})
    made_up.record(study, clocks={"total": 150})
    assert aggregate(study)["fast"]["note"] == "not measured"
    columns = "target", "published_minutes", "measured_minutes", "difference"
    assert [[row[key] for key in columns] for row in table("made-up", "comparison")] == [
        ["slow", "2", "2.5", "0.25"],
        ["fast", "1", "", ""],
    ]
    published = table("made-up", "published")
    assert ", ".join(published[0]).startswith(
        "source, system, benchmark, division, accelerator, accelerators, host_cpus, runs, minutes"
    )
    assert [row["source"] for row in published] == ["paper"] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'system,benchmark,minutes,note\na,b,12,"table 2\nc,d,3,x\n',
            "line 2: a quoted cell never ends",
        ),
        ('system,benchmark,minutes,note\na,b,1,"2\nc,d,3,x\ne,f,4,y"\n', "line 2: a cell runs"),
        ("system;benchmark;minutes\na;b;1,234\n", "could be 1.2340 or 1234"),
    ],
)
def test_typed_times_lose_no_row_and_guess_no_number(text, message):
    with pytest.raises(InputError, match=message):
        read_typed(save("times.csv", text))


def test_a_system_may_start_with_a_hash():
    text = "#my notes\nsystem,benchmark,minutes\n#1 box,b,3\n#to check\n# old,b,4\n"
    assert [row["system"] for row in read_typed(save("times.csv", text))] == ["#1 box"]


def test_a_count_of_nodes_may_be_written_as_a_float():
    counts = {"number_of_nodes": 1.0, "accelerators_per_node": "8", "host_processors_per_node": "2"}
    save("logs/Acme/systems/box.json", counts)
    entry = mlperf._entry(Path("logs/Acme/results/box/resnet").absolute(), None)
    assert (entry.accelerators, entry.host_cpus) == (8, 2)
