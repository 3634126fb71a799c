"""The GPU's busy share, from real traces and from made-up records, and where it leads."""

import gzip
import json
from types import SimpleNamespace

import numpy as np
import pytest

import made_up
from drawing import figure_function
from made_up import RESNET
from running import table
from studies import GPU, aggregate, publish, without_figures
from timetrial.analysis.busy import is_host_bound
from timetrial.common import gpu_load
from timetrial.common.files import PROJECT
from timetrial.measure.hook.kernels import busy_time
from timetrial.publish.shown import shown_table
from timetrial.publish.text.sentences import headlines
from timetrial.records.store import read_records

PHASES = dict.fromkeys(["input", "copy", "communication", "optimizer", "other"], 0)


@pytest.mark.parametrize(
    "name", ["bert-h100", "bert-mi300", "qwen-h100", "qwen-mi300", "resnet-training-mi300"]
)
def test_the_busy_time_of_a_real_trace_is_that_of_a_grid(samples, name):
    events = json.loads(gzip.decompress((samples / f"gpu_traces/{name}.json.gz").read_bytes()))
    on_device = ("kernel", "gpu_memcpy", "gpu_memset")
    found = [each for each in events["traceEvents"] if each.get("cat", "").lower() in on_device]
    first = min(each["ts"] for each in found)
    kernels = [(e["ts"] - first, e["ts"] - first + e["dur"], e["name"]) for e in found]
    grid = np.zeros(round(100 * max(end for _, end, _ in kernels)), bool)  # of 0.01 µs
    for start, end, kernel in kernels:
        if "nccl" not in kernel.lower():
            grid[round(100 * start) : round(100 * end)] = True
    assert busy_time(kernels) == pytest.approx(grid.sum() / 100, rel=2e-3)


def test_real_records_of_a_tiny_model_on_an_h100_are_host_bound():
    """They shared the GPU with other runs, so they say nothing about its speed."""
    records = read_records(PROJECT / "tests/fixtures/h100").live
    eager, graphed = sorted(records, key=lambda record: bool(record.effective.cuda_graph))
    assert (eager.device_busy, graphed.device_busy) == (0.06, 0.622)
    assert is_host_bound(eager) and is_host_bound(graphed)
    assert graphed.losses.first == pytest.approx(eager.losses.first)


def test_nvmls_readings_count_only_within_training(monkeypatch):
    load = gpu_load.GpuLoad(["GPU-0", "GPU-1"])
    api = SimpleNamespace(nvmlDeviceGetHandleByUUID=lambda uuid: int(uuid[-1]))
    api.nvmlDeviceGetUtilizationRates = lambda gpu: SimpleNamespace(gpu=[20, 60][gpu])
    assert load._read(api) == 0.4
    load._readings = [(10.5, 0), (11, 0.5), (12, 0.7), (13, 0)]
    assert (load.share(10, 12), load.share(13, 20)) == (0.6, None)


def measured(study, target, rate, busy, nvml=None, **changes):
    """Each step is all forward and backward, as the gaps between kernels are."""
    for repeat, noise in enumerate((1.001, 1 / 1.001), 1):
        seconds = 1000 / (rate * noise)
        fields = {"phases": [PHASES | {"forward": seconds / 3, "backward": 2 * seconds / 3}]}
        fields |= {"effective": GPU, "usage": {"busy_by_kernels": busy, "busy_by_nvml": nvml}}
        made_up.record(study, "net", target, rate * noise, repeat, **fields | changes)


def test_a_host_bound_run_says_so_in_tables_figures_and_sentences():
    study = made_up.study(repeats=2)
    measured(study, "slow", 100, busy=0.9)
    measured(study, "fast", 125, busy=0.3)
    page = without_figures(publish(study))
    slow, fast = table("made-up", "speedup")
    assert (slow["device_busy"], slow["doubts"]) == ("0.9", "")
    assert (fast["device_busy"], fast["doubts"]) == ("0.3", "host-bound")
    assert (float(fast["speedup_kernels"]), fast["speedup_compute"]) == (pytest.approx(3.75), "")
    assert fast["cause"].startswith(
        "3.75× in kernel time, 1.25× in training throughput: the GPU is idle for 70% of the time"
    )
    assert {row["device_busy"] for row in table("made-up", "runs")} == {"0.9", "0.3"}
    assert "a faster one would gain little" in page and "compute takes" not in page
    assert "Doubt: host-bound." in headlines(study.results)[0]
    (axes,) = figure_function("breakdown")(shown_table(study.results, "breakdown")).axes
    assert "256 ms, GPU busy 30% *" in [text.get_text() for text in axes.texts]


@pytest.mark.parametrize(
    ("kernels", "nvml", "processes", "busy", "doubts"),
    [
        (0.95, 0.5, 1, "0.95", "unsure busy share"),
        (1.3, None, 1, "1", "unsure busy share"),
        (None, 0.5, 1, "0.5", "host-bound"),
        (0.5, 0.98, 4, "0.5", ""),  # it waits for the other GPUs
        (None, None, 1, "", ""),
    ],
)
def test_the_second_source(kernels, nvml, processes, busy, doubts):
    study = made_up.study(repeats=2)
    measured(study, "slow", 100, kernels, nvml, effective=GPU | {"processes": processes})
    row = aggregate(study)["slow"]
    assert (row["device_busy"], row["doubts"]) == (busy, doubts)


@pytest.mark.parametrize(("busy", "cause"), [(0.98, ""), (0.8, "input takes 20% of the training")])
def test_a_scripts_wait_for_input_is_a_cause_only_while_its_gpu_is_idle(busy, cause):
    study = made_up.study(workloads={"net": {"command": "python a.py"}}, repeats=2)
    script = {"script": {"timed_by": "optimizer", "samples_from": "loader"}, "dataset": None}
    measured(study, "slow", 100, 0.99, phases=[{"input": 0, "pauses": 0}], **script)
    measured(study, "fast", 200, busy, phases=[{"input": 4, "pauses": 0}], **script)
    found = aggregate(study)["fast"]["cause"]
    assert cause in found and bool(cause) == bool(found)


def test_warm_up_and_total_come_from_the_runs_that_compiled():
    study = made_up.study(workloads={"net": RESNET | {"job": {"samples": 10**6}}})
    for repeat, (cache, warmup) in enumerate([("cold", 50), ("warm", 5), ("warm", 5)], 1):
        clocks = {"startup": 2, "warmup": warmup, "train": 10, "total": 12 + warmup}
        effective = {"compile": True, "compile_cache": cache}
        made_up.record(study, "net", "slow", 100, repeat, clocks=clocks, effective=effective)
    row = aggregate(study)["slow"]
    assert (row["repeats"], row["total_seconds"]) == ("3", "62")
    assert {r["phase"]: r["seconds"] for r in table("made-up", "breakdown")}["warm-up"] == "50"
    assert table("made-up", "allocation")[0]["startup_seconds"] == "52"
