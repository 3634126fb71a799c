"""Watch the hardware from outside the command: its GPUs, its energy, and other programs' load."""

import resource
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from timetrial.common.energy import Counter, cpu_counter, gpu_counter
from timetrial.common.gpu_load import GpuLoad
from timetrial.common.load import Watch
from timetrial.common.machine import (
    Machine,
    hardware_of_host,
    holds_other_data,
    nvml,
    page_bytes,
    peak_bytes,
    stays_busy,
    usable_gpus,
)
from timetrial.records.parts import Hardware, Usage
from timetrial.study.settings import Target

IN_USE_BYTES = 2**26  # less than any program takes for its CUDA context


class Meters:
    def __init__(self, target: Target, machine: Machine) -> None:
        self._target = target
        self._watch = Watch()
        self._training = ExitStack()
        cards = usable_gpus()[: target.processes] if target.device == "cuda" else []
        self._uuids = [uuid for uuid, _ in cards]
        self.load = GpuLoad(self._uuids)
        self._is_training = False
        self.hardware = Hardware(*hardware_of_host(machine))
        self.hardware.page_bytes = page_bytes()
        self.hardware.gpus = list(machine.gpus[: target.gpus]) * target.nodes
        if target.device == "mps":
            self.hardware.gpus.append(machine.cpu)  # it has its chip's name
        self._idle = self._each_gpu(lambda api, gpu: api.nvmlDeviceGetMemoryInfo(gpu))
        self.used_gpu: bool | None = False if self._idle else None
        if cards:
            self._describe_gpus([name for _, name in cards])
        self._energy = self._energy_counter()

    def look(self, state: str) -> None:
        """Call it at each poll. A program that never gets past `starting` is measured whole."""
        if self.used_gpu is False and self._idle:
            now = self._each_gpu(lambda api, gpu: api.nvmlDeviceGetMemoryInfo(gpu)) or self._idle
            growth = (new.used - old.used for new, old in zip(now, self._idle, strict=True))
            self.used_gpu = max(growth) > IN_USE_BYTES
        if state == "training" and not self._is_training:
            self._is_training = True
            self._training.enter_context(self._watch.training())
            self._training.enter_context(self.load.watching())

    def usage(self) -> Usage:
        self._training.close()
        others, stolen = self._watch.shares()
        joules = self._energy.joules() if self._energy else None
        # A new process starts with its parent's peak, so only a higher one is the command's.
        ours, theirs = map(peak_bytes, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
        return Usage(
            peak_host_bytes=theirs if theirs > ours else None,
            joules=round(joules, 3) if joules else None,
            energy_scope=self._energy.scope if self._energy and joules else None,
            cpu_share_of_others=others if self._target.nodes == 1 else None,
            cpu_share_stolen=stolen,
            suspended_seconds=self._watch.suspended_seconds(),
            throttled_seconds=self._watch.throttled_seconds(),
        )

    def _energy_counter(self) -> Counter | None:
        if self._target.nodes > 1:  # only this node's counters can be read from here
            return None
        if self._target.device == "cuda":
            return gpu_counter(self._uuids)
        return cpu_counter() if self._target.device == "cpu" else None

    def _describe_gpus(self, names: list[str]) -> None:
        hardware = self.hardware
        hardware.gpu_driver = nvml(lambda api: str(api.nvmlSystemGetDriverVersion()))
        if self._idle:
            hardware.gpu_memory_bytes = self._idle[0].total
            is_full = any(holds_other_data(names[0], m.used, m.total) for m in self._idle)
            hardware.gpu_busy = is_full or stays_busy(self._load)

    def _load(self) -> int:
        loads = self._each_gpu(lambda api, gpu: api.nvmlDeviceGetUtilizationRates(gpu).gpu)
        return max(loads or [0])

    def _each_gpu(self, query: Callable[[Any, Any], Any]) -> list[Any] | None:
        return nvml(lambda api: [query(api, api.nvmlDeviceGetHandleByUUID(u)) for u in self._uuids])
