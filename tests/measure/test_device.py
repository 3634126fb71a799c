"""What a run asks of a GPU, with torch's answers made up."""

from types import SimpleNamespace

import pynvml
import pytest
import torch

from feeding import GPU
from timetrial.common.errors import InputError
from timetrial.common.machine import Needs
from timetrial.measure.device import require_hardware
from timetrial.measure.timing import PhaseTimer


def test_a_cpu_only_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(InputError, match=r"targets.gh200: torch .* is a CPU-only build"):
        require_hardware("gh200", Needs("cuda"))


@pytest.mark.parametrize(
    ("name", "percent", "used_gib", "busy"),
    [("A100", 0, 1, False), ("A100", 90, 1, True), ("A100", 0, 40, True), ("GH200", 0, 40, False)],
)
def test_a_busy_gpu_is_noticed(monkeypatch, name, percent, used_gib, busy):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: f"NVIDIA {name}")
    monkeypatch.setattr(torch.cuda, "utilization", lambda _: percent)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: ((80 - used_gib) << 30, 80 << 30))
    assert GPU.device.is_busy() == busy


def test_gpu_phases_are_read_late_and_never_waited_for(monkeypatch):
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
    clock = PhaseTimer(GPU.device)
    for _ in range(2):
        device.queued += 999  # a checkpoint between two segments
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


def test_nvml_is_asked_for_the_gpu_by_its_uuid(monkeypatch):
    millijoules = {"GPU-abc": iter([1000, 6500])}
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="abc"))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", millijoules.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", next)
    counter = GPU.device.energy_counter()
    assert (counter.scope, counter.joules()) == ("GPUs", 5.5)
