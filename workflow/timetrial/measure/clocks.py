"""Clocks for the phases of a run, and marks within the timed loop that never wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from timetrial.measure.team import Team


@contextmanager
def phase(name: str, seconds: dict[str, float], team: Team) -> Iterator[None]:
    """All ranks start together with idle devices; the slowest rank's time is added."""
    team.meet()
    start = time.perf_counter()
    yield
    team.synchronize()
    seconds[name] = seconds.get(name, 0) + max(team.gather(time.perf_counter() - start))


class Timeline:
    """When the device passed each mark: CUDA events, or the host's clock on other devices."""

    def __init__(self, device: torch.device) -> None:
        self._uses_events = device.type == "cuda"
        self._events: list[torch.cuda.Event] = []
        self._times: list[float] = []

    def mark(self) -> None:
        if self._uses_events:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()
        else:
            self._times.append(time.perf_counter())

    def seconds(self) -> list[float]:
        """From the first mark to each later one. Call it after the device has finished."""
        if self._uses_events:
            return [self._events[0].elapsed_time(event) / 1000 for event in self._events[1:]]
        return [moment - self._times[0] for moment in self._times[1:]]
