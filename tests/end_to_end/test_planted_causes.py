"""Real runs with a fault planted in them, which the tables must find."""

from pathlib import Path

import pytest

import made_up
from made_up import ONE_THREAD, TINY_VIT, TWO_PROCESSES, class_folders, noise, save
from running import in_each_rank, needs_two_cores, notes, run, table
from studies import aggregate
from timetrial.analysis.breakdown import explanation
from timetrial.records.store import read_record

pytestmark = [needs_two_cores, pytest.mark.slow]

STEPS, DELAY = 12, 0.4  # far above a step's own time, so that a busy machine changes nothing
WORK = TINY_VIT | {"steps": STEPS}
SLOWED = f"""
def after_a_delay(real, *arguments):
    time.sleep({DELAY})
    return real(*arguments)
"""
SLOW_LOADER = """
from timetrial.measure.input.decoded import DecodedInput
wrap(DecodedInput, "_gather", after_a_delay)
"""
SLOW_ALL_REDUCE = """
import threading, torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
def late(_, bucket):
    def reduce(gradients):
        dist.all_reduce(gradients)
        reduced.set_result(gradients)
    reduced = torch.futures.Future()
    threading.Thread(target=after_a_delay, args=[reduce, bucket.buffer().div_(2)]).start()
    return reduced
def with_hook(build, self, *arguments, **keywords):
    build(self, *arguments, **keywords)
    self.register_comm_hook(None, late)
wrap(DDP, "__init__", with_hook)
"""
SLOW_RANK = """
from timetrial.tasks.classification import Classification
if os.environ["RANK"] == "1":
    wrap(Classification, "loss", after_a_delay)
"""


def measure(study, target, code="", **more):
    names = {"workload_name": "net", "target_name": target, "runs_dir": study.runs_dir}
    settings = study.workloads["net"].model_dump(), study.targets[target].model_dump()
    return run(*settings, env=in_each_rank(code) if code else None, **names | more)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The record of a run with no fault."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("sound"))
        measure(study := made_up.study(workloads={"net": WORK}), "slow")
        (path,) = study.runs_dir.rglob("*.json")
        return path, path.read_text()


@pytest.mark.parametrize(
    ("fault", "target", "phase", "cause"),
    [
        (SLOW_LOADER, ONE_THREAD, "input wait", "the CPU waits for input"),
        (SLOW_ALL_REDUCE, TWO_PROCESSES, "exposed communication", "wait for communication"),
        (SLOW_RANK, TWO_PROCESSES, "forward", "Rank 1 is slow"),
    ],
    ids=["loader", "all-reduce", "rank"],
)
def test_a_delay_shows_in_its_phase_at_its_size(sound, fault, target, phase, cause):
    study = made_up.study(workloads={"net": WORK}, targets={"slow": ONE_THREAD, "odd": target})
    save(*sound)
    record = measure(study, "odd", SLOWED + fault, probes=True)
    # One run cannot establish a difference, so the table has no cause. This is the one it would be.
    row = aggregate(study)["odd"] | explanation([record], [read_record(sound[0])], True)
    seconds = {
        r["phase"]: float(r["seconds"])
        for r in table("made-up", "breakdown")
        if r["target"] == "odd"
    }
    print(f"planted {STEPS * DELAY:.2f} s, found {seconds[phase]:.2f} s. {row['cause']}")
    assert 0.95 <= seconds[phase] / (STEPS * DELAY) <= 1.3
    assert sum(seconds.values()) == pytest.approx(record.clocks.total)
    assert min(seconds.values()) >= 0
    assert cause in row["cause"]
    assert row["comparable"] == "true"
    probes, held_back = record.probes, 8 / DELAY
    assert (probes.input_samples_per_second <= held_back) == (fault == SLOW_LOADER)
    assert (probes.compute_samples_per_second <= held_back) == (fault == SLOW_RANK)


@pytest.mark.parametrize(
    ("fault", "note"),
    [
        (
            "import torch; wrap(torch, 'manual_seed', lambda real, n: real(n + 1))",
            "different untrained output",
        ),
        (
            "from timetrial.measure.device import Cpu\n"
            "wrap(Cpu, 'has_bf16', lambda real, cpu: not real(cpu))",
            "different precision",
        ),
    ],
    ids=["seed", "precision"],
)
def test_other_work_under_the_same_settings_is_not_comparable(sound, fault, note):
    study = made_up.study(workloads={"net": WORK}, repeats=1)
    save(*sound)
    measure(study, "fast", fault)
    row = aggregate(study)["fast"]
    assert (row["comparable"], notes(row)[0]) == ("false", note)


def test_other_data_under_the_same_name_is_not_comparable():
    folder = class_folders("set", {"train": {"a": 6, "b": 6}, "val": {"a": 2, "b": 2}})
    study = made_up.study(
        workloads={"net": WORK | {"dataset": "mine"}},
        datasets={"mine": {"path": folder}},
        repeats=1,
    )
    measure(study, "slow", dataset={"path": folder})
    save("set/train/a/a0.png", noise(99))
    measure(study, "fast", dataset={"path": folder})
    row = aggregate(study)["fast"]
    assert (row["comparable"], notes(row)[0]) == ("false", "different data")


def test_a_probe_that_kills_the_run_costs_no_measurement():
    fault = "from timetrial.measure.probes import throughput\n"
    fault += "wrap(throughput, 'matmul_peak', lambda *_: os.kill(os.getpid(), 9))"
    record = run(WORK, TWO_PROCESSES, env=in_each_rank(fault), probes=True)
    assert (record.status, record.quality.samples) == ("ok", 360)
    assert record.probes.forward_flops_per_sample > 0
    assert record.probes.matmul_flops_per_second is None
    assert len(list(Path("runs").rglob("*.*"))) == 1


def test_the_largest_batch_follows_the_memory_that_is_allowed():
    """ViT-Ti at 224 px keeps about 35 MB of activations for each image."""
    work = WORK | {"model_args": {}, "image_size": 224}
    small = "import psutil; from timetrial.measure.probes import largest_batch as probe\n"
    small += "wrap(probe, 'usable_memory', lambda _: psutil.Process().memory_info().rss + 500e6)"
    record = run(
        work, ONE_THREAD, env=in_each_rank(small), purpose={"largest_batch": True}, **made_up.FP32
    )
    assert (record.status, record.samples_per_second) == ("ok", None)
    assert 8 < record.probes.largest_batch <= 24
