"""What a run measures besides its time, within the test's own process."""

import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
import torch

from commands import run
from feeding import CPU, feeder_for
from made_up import RESNET, TINY_VIT, class_folders, save, scenes, source
from timetrial.analysis.sameness import OUTPUT_TOLERANCE, output_distance
from timetrial.measure import energy, laps
from timetrial.measure.capacity import LARGEST, largest_that
from timetrial.measure.probes import forward_flops
from timetrial.measure.untrained import sketch, untrained_output
from timetrial.measure.usage import Meter
from timetrial.study.loading import load_study
from timetrial.study.machine import usable_cores
from timetrial.study.workload import Workload
from timetrial.tasks import classification, load_task
from timetrial.tasks.parts.shape import Shape

MODELS = dict(load_study([]).workloads)
MODELS["retinanet"] = MODELS["detr"].model_copy(update={"model": "retinanet", "model_args": {}})


@pytest.mark.parametrize(
    ("model", "side", "billions"),
    [
        ("resnet50", 224, 4.089),
        ("vit_base_patch16_224", 224, 17.564),
        ("efficientnet_b4", 380, 4.394),
    ],
)
def test_forward_flops_are_twice_the_published_multiply_adds(model, side, billions):
    """The published counts are torchvision's, from the `_ops` of its ImageNet weights."""
    with torch.device("meta"):
        built = classification.build(
            Workload(**RESNET | {"model": model}), Shape(1000, (side, side))
        )
    images = torch.zeros(1, 3, side, side, dtype=torch.uint8)
    content = {"images": images, "labels": torch.zeros(1, dtype=torch.long)}
    flops = forward_flops(classification, built.to_empty(device="cpu"), content)
    print(f"{flops / 2e9:.3f} against {billions}")
    assert flops == pytest.approx(2e9 * billions, rel=0.03)


@pytest.mark.parametrize("name", MODELS)
def test_the_untrained_output_shows_another_seed_and_not_another_thread_count(name):
    workload, size = MODELS[name], MODELS[name].image_size
    if workload.task == "classification":
        data = source(class_folders("set", {"train": {"a": 2, "b": 2}, "val": {"a": 2}}), "labels")
    else:
        data = scenes(workload.annotation, samples=2)
    task, make = load_task(workload.task), feeder_for(data, workload, size).files.made

    def output(seed, threads):
        torch.set_num_threads(threads)
        torch.manual_seed(seed)
        return untrained_output(task, task.build(workload, Shape(10, size)), make, 2)

    threads = torch.get_num_threads()
    first, again, other = output(0, 1), output(0, 2), output(1, threads)
    assert output_distance(first, again) < OUTPUT_TOLERANCE / 20
    assert output_distance(first, other) > OUTPUT_TOLERANCE * 20


@pytest.mark.parametrize("distance", [1e-5, 1e-3, 0.1])
def test_a_sketch_keeps_relative_distances(distance):
    for seed in range(20):
        values, change = np.random.RandomState(seed + 1).randn(2, 5000)
        found = output_distance(sketch(values), sketch(values + distance * change))
        assert distance / 2 < found < distance * 2


def test_gpu_laps_are_read_late_and_never_waited_for(monkeypatch):
    device = SimpleNamespace(queued=0, finished=0, events=0)

    class Event:
        def __init__(self, enable_timing):
            device.events += 1

        def record(self, stream):
            self.milliseconds = device.queued

        def query(self):
            return self.milliseconds <= device.finished

        def elapsed_time(self, later):
            assert later.query()
            return later.milliseconds - self.milliseconds

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    clock = laps.CudaLaps()
    for _ in range(2):
        device.queued += 999  # a checkpoint between two stretches
        clock.start()
        for _ in range(1000):
            for phase, milliseconds in {"input": 0, "forward": 2, "backward": 5}.items():
                device.queued += milliseconds
                clock.end(phase)
            device.finished = device.queued - 70  # the host is ten steps ahead
        clock.stop()
        device.finished = device.queued
        clock.read()
    counted = {phase: seconds for phase, seconds in clock.seconds.items() if seconds}
    assert counted == pytest.approx({"forward": 4, "backward": 10})
    assert device.events < 300


def zone(name, kind, microjoules):
    for file, text in {
        "name": kind,
        "energy_uj": microjoules,
        "max_energy_range_uj": 10**8,
    }.items():
        save(Path("powercap", name, file), f"{text}\n")


def test_rapl_counts_each_package_once_and_across_its_wrap(monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", Path("powercap").absolute())
    kinds = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1", "intel-rapl:0:0": "core"}
    kinds |= {"intel-rapl:2": "psys", "intel-rapl-mmio:0": "package-0"}
    for name, kind in kinds.items():
        zone(name, kind, 90_000_000)
    monkeypatch.setattr(energy.Packages, "follow", lambda _: None)
    meter = Meter(CPU)
    assert meter.usage().joules is None  # a counter that stands still
    for name, kind in kinds.items():
        zone(name, kind, 5_000_000 if name == "intel-rapl:0" else 97_000_000)
    usage = meter.usage()
    assert (usage.joules, usage.energy_scope) == (15 + 7, "CPU packages")
    meter.earlier = usage
    assert meter.usage().joules == 44
    meter.earlier = usage.model_copy(update={"joules": None})
    assert meter.usage().joules is None


def test_without_a_counter_there_is_no_energy(monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", Path("absent"))
    usage = Meter(CPU).usage()
    assert (usage.joules, usage.energy_scope, usage.peak_device_bytes) == (None, None, None)
    assert 100e6 < usage.peak_host_bytes < 100e9


def test_nvml_is_asked_for_the_gpu_by_its_uuid(monkeypatch):
    millijoules = {"GPU-abc": iter([1000, 6500])}
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="abc"))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", millijoules.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", next)
    counter = energy.energy_counter(torch.device("cuda"))
    assert (counter.scope, counter.joules()) == ("GPUs", 5.5)


@pytest.mark.skipif(usable_cores() > 4, reason="one busy core must be a large share")
def test_another_programs_use_of_the_cpu_is_noticed():
    busy = "import time\nwhile time.process_time() < 1.5: pass\nopen('done', 'w').close()"
    detach = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {busy!r}])"
    meter = Meter(CPU)
    with meter.watching_the_cpu():
        subprocess.run([sys.executable, "-c", detach], check=True)
        while not Path("done").exists():
            time.sleep(0.05)
    assert meter.usage().cpu_share_of_others > 0.2


@pytest.mark.parametrize("limit", [2, 3, 17, 64, 1000, 10**6])
def test_the_search_ends_just_below_the_limit(limit):
    assert 0.96 * min(limit, LARGEST) <= largest_that(lambda size: size <= limit) <= limit


@pytest.mark.gpu
def test_a_gpu_run_is_explained():
    work = RESNET | {"model": "resnet50", "image_size": 224, "batch_size": 64, "steps": 200}
    record = run(work, {"device": "cuda"}, probes=True)
    probes, (phases,) = record.probes, record.phases
    assert sum(phases.values()) == pytest.approx(record.clocks.train, rel=0.02)
    assert phases["backward"] > phases["forward"] > phases["input"]
    assert probes.forward_flops_per_sample == pytest.approx(2 * 4.089e9, rel=0.03)
    assert (
        3 * probes.forward_flops_per_sample * record.samples_per_second
        < probes.matmul_flops_per_second
    )
    assert 1e9 < record.usage.peak_device_bytes < record.hardware.gpu_memory_bytes
    assert 20 < record.usage.joules / record.clocks.total < 1500


@pytest.mark.gpu
def test_the_largest_batch_fits_a_gpu_and_twice_as_much_does_not():
    work = TINY_VIT | {
        "model": "vit_large_patch16_224",
        "model_args": {},
        "image_size": 384,
        "steps": 2,
    }
    largest = run(work, {"device": "cuda"}, purpose={"largest_batch": True}).probes.largest_batch
    sizes = round(0.9 * largest), 2 * largest
    assert [run(work | {"batch_size": n}, {"device": "cuda"}).status for n in sizes] == [
        "ok",
        "oom",
    ]
