"""Phases, efficiency, scaling, cost and forecasts, from made-up records with known values."""

import re

import pytest

import made_up
from made_up import LAPTOP, RESNET, SERVER
from running import table
from studies import GPU, aggregate, gpus, priced, stretch
from timetrial.analysis.projection import projected_seconds
from timetrial.analysis.tables import read_table
from timetrial.common.errors import InputError
from timetrial.planning.plan import plan_runs
from timetrial.publish.text.sentences import headlines, worth_sentences
from timetrial.records.store import StoredRecords, read_records


def frame(study, name):
    aggregate(study)
    return read_table(study.results, name).set_index("target")


def laps(input=0, forward=3, backward=6, communication=0, optimizer=1):
    named = {"input": input, "forward": forward, "backward": backward, "optimizer": optimizer}
    return named | {"communication": communication, "copy": 0, "other": 0}


def timed(study, target, *ranks, **changes):
    seconds, effective = sum(ranks[0].values()), GPU | {"processes": len(ranks)}
    return made_up.record(
        study, "net", target, 1000 / seconds, phases=ranks, effective=effective, **changes
    )


def test_the_phases_add_up_to_the_mean_run():
    study = made_up.study()
    for wait, total in [(1, 20), (3, 24)]:
        clocks = {"startup": 4, "warmup": 1, "evaluation": 2, "checkpoint": 0.5, "total": total}
        timed(study, "slow", laps(input=wait), clocks=clocks)
    assert dict(frame(study, "breakdown")[["phase", "seconds"]].values) == pytest.approx(
        {
            "start-up": 4,
            "warm-up": 1,
            "input wait": 2,
            "copy": 0,
            "forward": 3,
            "backward": 6,
            "exposed communication": 0,
            "optimiser": 1,
            "evaluation": 2,
            "checkpoint": 0.5,
            "other": 2.5,
        }
    )


def test_a_record_without_phases_shows_training_whole():
    made_up.record(study := made_up.study())
    aggregate(study)
    seconds = {row["phase"]: row["seconds"] for row in table("made-up", "breakdown")}
    assert [seconds[phase] for phase in ("forward", "training", "other")] == ["", "10", "10"]


HALF = {"forward": 1.5, "backward": 3, "optimizer": 0.5}


@pytest.mark.parametrize(
    ("base", "ranks", "cause"),
    [
        (
            laps(input=0.4),
            [laps(3, **HALF)],
            "2.00× on compute, 1.30× in training throughput: "
            "the GPU waits for input 38% of the time.",
        ),
        (
            laps(input=10),
            [laps(**HALF)],
            "2.00× on compute, 4.00× in training throughput: "
            "the baseline's GPU waits for input 50% of the time.",
        ),
        (
            laps(input=10),
            [laps(5, **HALF)],
            "throughput: the GPU waits for input 50% of the time, and the baseline 50%.",
        ),
        (
            laps(),
            [laps(**HALF)],
            "2.00× on compute, 2.00× in training throughput: compute takes 100% of the time.",
        ),
        (
            laps(),
            [laps(**HALF | {"optimizer": 1})],
            "the optimiser is only 1.0× as fast, and takes 18% of the time.",
        ),
        (
            laps(),
            [laps(communication=15, **HALF)] * 2,
            "0.50× in training throughput: the GPUs wait for communication 75% of the time.",
        ),
        (
            laps(),
            [laps(communication=15, **HALF), laps(15, **HALF)],
            "input 75% of the time. Rank 1 is slow: others wait for it up to 75% of the time.",
        ),
    ],
)
def test_a_sentence_names_the_cause(base, ranks, cause):
    study = made_up.study()
    for is_established in (False, True):  # one run of each gives no interval
        timed(study, "slow", base)
        timed(study, "fast", *ranks)
        found = aggregate(study)["fast"]["cause"]
        without_busy_share = (
            " Here, compute includes any time in which the GPU waited for the host."
        )
        assert found.endswith(cause + without_busy_share) if is_established else found == ""


def test_an_old_record_gets_no_utilisation_above_the_peak():
    probes = {"forward_flops_per_sample": 1e9, "matmul_flops_per_second": 3e11 / 4.26}
    made_up.record(study := made_up.study(), probes=probes)
    aggregate(study)
    (row,) = table("made-up", "efficiency")
    assert (row["utilisation"], row["flops_per_second"]) == ("", "")
    assert "would exceed the measured peak" in row["note"]


def test_utilisation_is_against_the_best_peak_of_the_target_in_that_precision():
    study = made_up.study(workloads=dict.fromkeys(["net", "b", "c"], RESNET))
    for name, peak, precision in [("net", 5e11, "fp32"), ("b", 6e11, "fp32"), ("c", 9e12, "bf16")]:
        probes = {"forward_flops_per_sample": 1e9, "matmul_flops_per_second": peak}
        made_up.record(study, name, probes=probes, effective={"precision": precision})
    made_up.record(
        study, target="fast", usage={"joules": 7, "energy_scope": "GPUs", "peak_host_bytes": 2**31}
    )
    aggregate(study)
    slow, fast = table("made-up", "efficiency")[:2]
    columns = "utilisation", "joules", "energy_scope", "peak_host_gib", "peak_device_gib"
    assert [slow[key] for key in columns] == ["0.5", "", "", "", ""]
    assert [fast[key] for key in columns] == ["", "7", "GPUs", "2", ""]


@pytest.mark.parametrize(
    ("rate", "equals", "basis"),
    [
        (324, 4, "interpolated"),
        (180, 2, "interpolated"),
        (648, 8, "perfect scaling"),
        (50, 0.5, "perfect scaling"),
    ],
)
def test_another_gpu_is_read_off_the_baselines_scaling(rate, equals, basis):
    """Each doubling of the A100s gives 1.8×."""
    scaling = frame(gpus({"a100": 100, "a100x4": 324, "gh200": rate}), "scaling")
    assert (scaling.efficiency["a100x4"], scaling.scaling["a100x4"]) == (
        pytest.approx(0.81),
        "strong",
    )
    assert (scaling["equals"]["gh200"], scaling.basis["gh200"]) == (pytest.approx(equals), basis)
    (sentence,) = worth_sentences(scaling.reset_index())
    assert re.match(rf"One GH200 equals {equals:.1f}0? A100s", sentence)
    assert ("assuming perfect scaling" in sentence) == (basis != "interpolated")


def test_weak_scaling_grows_the_batch_and_is_labelled():
    study = gpus({"a100": 100, "a100x4": 380}, RESNET | {"scaling": "weak", "batch_size": 6})
    batches = {
        s.target_name: s.work.batch_size for s in plan_runs(study, StoredRecords(), SERVER).runs
    }
    assert batches == {"a100": 6, "a100x4": 24}
    row = aggregate(study)["a100x4"]
    assert [row["scaling"], row["comparable"]] == ["weak", "false"]
    assert row["note"] == "weak scaling: a global batch of 24 against 6"
    assert "with weak scaling" in headlines(study.results)[0]
    assert list(frame(study, "scaling").loc["a100x4", ["efficiency", "comparable"]]) == [
        0.95,
        "true",
    ]


def test_cost_and_the_break_even_price_need_no_new_run():
    for target, total in {"slow": 7200, "fast": 1800}.items():
        made_up.record(made_up.study(), target=target, clocks={"total": total})
    assert frame(made_up.study(), "cost").empty
    study = priced(2, 5)
    assert plan_runs(study, read_records(study.runs_dir), LAPTOP).runs == []
    cost = frame(study, "cost")
    assert list(cost.cost) == pytest.approx([4, 2.5])
    assert list(cost.loc["fast", ["break_even_price", "cost_ratio"]]) == pytest.approx([8, 0.625])
    aggregate(priced(2, None))
    assert [table("made-up", "cost")[1][key] for key in ("cost", "break_even_price")] == ["", "8"]


def test_a_run_that_misses_its_quality_target_is_paid_for():
    study = priced(360, 360, workloads={"net": RESNET | {"quality_target": 0.8}})
    for repeat in range(1, 6):
        made_up.to_quality(study, "slow", repeat, 30, reached=repeat > 1)
    assert frame(study, "cost").cost["slow"] == pytest.approx(5 * 40 / 4 / 10)


def test_projections_and_measurements_never_mix():
    study = priced(3600, 3600)
    stretch(study, "slow", 100)
    stretch(study, "fast", 400)
    made_up.record(study, target="slow", rate=50, clocks={"total": 150})
    assert aggregate(study)["fast"]["note"] == "not measured"
    assert [row["samples_per_second"] for row in table("made-up", "runs")] == ["50"]
    forecast = frame(study, "forecast")
    assert list(forecast.projected_cost) == pytest.approx([10 + 100 + 10, 10 + 25 + 10])
    assert list(forecast.projected_speedup) == pytest.approx([1, 4])
    assert forecast.projected_speedup_total["fast"] == pytest.approx(120 / 45)
    assert [row["error"] for row in table("made-up", "forecast")] == ["-0.2", ""]
    assert all(line.startswith("Projected, not measured") for line in headlines(study.results))


def test_each_purpose_has_runs_of_its_own():
    stretch(study := made_up.study(repeats=1), "slow", 100)
    made_up.record(study, target="fast")
    made_up.record(
        study, purpose={"largest_batch": True}, probes={"largest_batch": 96}, samples=None
    )

    def left(**changes):
        changed = made_up.study(repeats=1, **changes)
        return [
            spec.label for spec in plan_runs(changed, read_records(study.runs_dir), LAPTOP).runs
        ]

    assert left() == left(forecast="none") == ["net on slow (tuned, repeat 1)"]
    assert left(forecast="0.1") == ["net on fast (tuned, forecast 1)"]
    assert len(left(forecast=0.2)) == 2
    assert left(largest_batch=True)[1:] == ["net on fast (tuned, largest batch)"]
    assert frame(study, "efficiency").largest_batch["slow"] == 96
    with pytest.raises(InputError, match="forecast: write the share of the steps"):
        left(forecast="10%")


def test_the_projection_scales_each_clock_by_its_own_share():
    trial = made_up.record(
        made_up.study(),
        clocks={"startup": 5, "warmup": 2, "train": 10, "evaluation": 1, "checkpoint": 3},
        effective={"steps": 1200, "global_batch": 100},
        quality={"samples": 5},
    )
    # 120,000 samples at 100 a second, three checkpoints, and four times the samples scored.
    assert projected_seconds(trial, checkpoint_minutes=10) == pytest.approx(7 + 1200 + 3 * 3 + 4)
