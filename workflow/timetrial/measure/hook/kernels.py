"""How long the GPU runs kernels, for a script and for a built-in workload."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

MOST_STEPS = 8
SECONDS = 2  # slower steps are fewer


def steps_to_profile(step_seconds: float) -> int:
    return max(1, min(MOST_STEPS, int(SECONDS / step_seconds)))


def busy_time(kernels: Iterable[tuple[float, float, str]]) -> float:
    """The length of the union of (start, end, name). NCCL's kernels also run while they wait."""
    total = 0.0
    reached = -float("inf")
    for start, end, name in sorted(kernels):
        if end > reached and not name.lower().startswith("nccl"):
            total += end - max(start, reached)
            reached = end
    return total


class KernelClock:
    """Profiles the device alone. That slows the host, but leaves each kernel as long as it is."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._profiler: Any = None

    def start(self) -> None:
        """The device must be idle. Nothing is measured beside a profiler of the script's own."""
        module = self._torch.profiler
        if not self._torch.autograd._profiler_enabled():
            with suppress(Exception):  # the run must not fail because of the profiler
                profiler = module.profile(activities=[module.ProfilerActivity.CUDA])
                profiler.start()
                self._profiler = profiler

    def stop(self) -> float | None:
        """The seconds in which a kernel or a copy ran. None if the profiler saw none."""
        with suppress(Exception):
            self._profiler.stop()
            events = (each for each in self._profiler.events() if each.device_type.name == "CUDA")
            kernels = ((e.time_range.start, e.time_range.end, e.name) for e in events)
            return busy_time(kernels) / 1e6 or None
        return None
