"""How profiles are tied to the timed runs. The records are made up."""

import pytest

import made_up
from made_up import RESNET
from running import table
from studies import aggregate, publish, without_figures
from timetrial.commands.redo import redo
from timetrial.records.store import read_records


def profiled(study, target, parts, workload="net", busy=None, **changes):
    """`parts` are milliseconds."""
    operators = [
        {"name": name, "kind": "other", "seconds": ms / 1000} for name, ms in parts.items()
    ]
    profile = {"steps": 10, "seconds": sum(parts.values()) / 1000, "operators": operators}
    fields = {"purpose": {"explain": True}, "samples": None} | changes
    made_up.record(study, workload, target, profile=profile | {"device_busy": busy}, **fields)


def timed(study, target, milliseconds, workload="net", batch=32, **changes):
    for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
        rate = 1000 * batch / milliseconds * noise
        made_up.record(
            study,
            workload,
            target,
            rate,
            repeat,
            **{"effective": {"global_batch": batch}} | changes,
        )


def differences():
    rows = table("made-up", "operators")
    return {row["operator"]: round(1000 * float(row["difference"]), 6) for row in rows}


@pytest.mark.parametrize(
    ("product", "rest", "doubts"), [(63, 1, ""), (90, -26, "profiler overhead")]
)
def test_the_parts_add_up_to_the_timed_difference(product, rest, doubts):
    study = made_up.study(explain=True, repeats=2)
    timed(study, "slow", 59)
    timed(study, "fast", 100)
    profiled(study, "slow", {"aten::mm": 61})
    profiled(study, "fast", {"aten::mm": product, "aten::sort": 38})
    page = without_figures(publish(study))
    assert differences() == {"aten::sort": 38, "aten::mm": product - 61, "(the rest)": rest}
    assert {row["doubts"] for row in table("made-up", "operators")} == {doubts}
    assert "A step takes 41 ms more: 38 ms more in aten::sort" in page
    assert ("by +28%, and the baseline&#39;s by +3%" in page) == bool(doubts)
    assert len(table("made-up", "runs")) == 4
    assert "aten::sort" in (study.results / "figures/operators.svg").read_text()


def test_no_difference_is_explained_that_the_verdict_does_not_show():
    study = made_up.study(explain=True, repeats=2)
    for target, sort in {"slow": 10, "fast": 30}.items():
        timed(study, target, 50)
        profiled(study, target, {"aten::mm": 50 - sort, "aten::sort": sort}, busy=0.2)
    page = without_figures(publish(study))
    assert differences() == {}
    assert "A step takes 50.0 ms, with 80% in aten::mm, and 20% in aten::sort." in page
    assert "The GPU is busy for only 20% of a step. The host is the limit" in page


def test_the_gpus_busy_share_is_of_the_timed_step():
    timed(study := made_up.study(explain=True, repeats=2), "slow", 10)
    profiled(study, "slow", {"aten::mm": 7, "idle": 7.5}, busy=7 / 14.5)
    aggregate(study)
    assert float(table("made-up", "profiles")[0]["device_busy"]) == pytest.approx(0.7)


def test_a_wait_that_the_loaders_queue_hid_from_the_profiler_comes_from_the_timed_runs():
    study = made_up.study(explain=True, repeats=2)
    timed(study, "slow", 40)
    for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
        phases = dict.fromkeys(["copy", "backward", "communication", "optimizer", "other"], 0)
        phases |= {"input": 6 * noise, "forward": 4 * noise}
        waiting = {"clocks": {"train": 10 * noise}, "phases": [phases]}
        made_up.record(study, "net", "fast", 320, repeat, samples=3200, **waiting)
    for target in ("slow", "fast"):
        profiled(study, target, {"aten::mm": 40})
    aggregate(study)
    assert differences() == {"(waiting for input)": 60, "aten::mm": 0, "(the rest)": 0}


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"libraries": {"torch": "1.0"}}, "the profiled run had different versions of torch"),
        ({"effective": {"device": "cuda"}}, "saw none of the device's kernels"),
    ],
)
def test_a_profile_that_cannot_stand_for_the_timed_runs_says_so(changes, note):
    study = made_up.study(explain=True, repeats=2)
    timed(study, "slow", 50, **changes | {"libraries": {"torch": "2.0"}})
    profiled(study, "slow", {"aten::mm": 50}, **changes)
    aggregate(study)
    assert note in table("made-up", "profiles")[0]["note"]


def test_a_forecast_is_explained_too():
    study = made_up.study(explain=True, repeats=2, forecast=0.1)
    timed(study, "slow", 50, purpose={"forecast": 0.1})
    profiled(study, "slow", {"aten::mm": 50})
    aggregate(study)
    assert table("made-up", "profiles")[0]["operator"] == "aten::mm"


def test_profiles_are_retired_alone_or_with_their_timed_runs():
    study = made_up.study(repeats=2)
    for target in ("slow", "fast"):
        timed(study, target, 50)
        profiled(study, target, {"aten::mm": 50})
    redo(study, ["slow"], False, None, [], [], only_profiles=True)
    redo(study, ["fast"], False, None, [], [])
    left = [(run.target, run.purpose.explain) for run in read_records(study.runs_dir).live]
    assert left == [("slow", False)] * 2


def test_a_larger_batch_is_scaled_to_the_work_of_the_first_point():
    workloads = {"net": RESNET | {"sweep": {"batch_size": [8, 16]}}}
    study = made_up.study(explain=True, repeats=2, workloads=workloads)
    for batch, product in {8: 10, 16: 20}.items():
        timed(study, "slow", product + 10, f"net+batch_size-{batch}", batch)
        profiled(study, "slow", {"aten::mm": product, "update": 10}, f"net+batch_size-{batch}")
    page = publish(study)
    assert differences() == {"update": -5, "aten::mm": 0, "(the rest)": 0}
    assert "The work of one step of net (batch_size=8) takes 5.0 ms less" in page
