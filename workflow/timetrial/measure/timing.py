"""The clocks of a run, and the division of the training clock into the phases of a step."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from timetrial.measure.device import Device
from timetrial.measure.world import World

PHASES = ("input", "copy", "forward", "backward", "communication", "optimizer", "other")
EVENTS_BEFORE_READING = 256

Shares = dict[str, float]  # of a stretch of time, by phase


@dataclass
class Stopwatch:
    """Wall-clock seconds by the name of a clock, as in a record's `clocks`."""

    world: World
    launched: float = 0  # Unix time
    seconds: dict[str, float] = field(default_factory=lambda: {"checkpoint": 0.0})

    @contextmanager
    def running(self, clock: str) -> Iterator[None]:
        """Start on all ranks at once, stop when the device is idle, and add the slowest's time."""
        self.world.barrier()
        start = time.perf_counter()
        yield
        self.world.device.synchronize()
        slowest = max(self.world.all_gather(time.perf_counter() - start))
        self.seconds[clock] = self.seconds.get(clock, 0) + slowest

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave this time out of the start-up and total clocks, which count from the launch."""
        with self.running("paused"):
            yield
        self.launched += self.seconds.pop("paused")  # as if the launch had been that much later

    def since_launch(self) -> float:
        return time.time() - self.launched

    def total(self) -> float:
        """The time since the launch, plus that of the attempts before a checkpoint."""
        before_resume = self.seconds.get("total", 0)  # a checkpoint restores it
        return before_resume + self.since_launch()


class PhaseTimer:
    """Adds up the time of each phase, without ever waiting for the device.

    Each phase starts where the last one ended. On a GPU the events are on its own timeline, so
    input that arrives while it is busy costs nothing, and input that keeps it idle costs that time.
    """

    def __init__(self, device: Device) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._device = device
        self._running = False
        self._stream = None
        self._pending = deque[tuple[str | Shares, Any]]()
        self._spare: list[Any] = []

    def start(self) -> None:
        if self._device.has_streams:
            self._stream = self._device.module.current_stream()
        self._running = True
        self._pending.clear()
        self.end("other")  # the first event only starts a phase

    def end(self, phase: str | Shares) -> None:
        """End a phase, or a graph of several. Outside `start` and `stop`, this does nothing."""
        if self._running:
            event = self._spare.pop() if self._spare else self._device.new_event()
            event.record(self._stream)
            self._pending.append((phase, event))
            if len(self._pending) > EVENTS_BEFORE_READING:
                self.read()

    def end_backward_before_all_reduce(self, loss: torch.Tensor) -> None:
        """DDP waits for its all-reduce in the last callback of the backward pass. Ours is first."""
        engine = torch.autograd.Variable._execution_engine
        loss.register_hook(lambda _: engine.queue_callback(lambda: self.end("backward")))

    def stop(self) -> None:
        self._running = False

    def read(self) -> None:
        """Add up the phases that the device has finished."""
        while len(self._pending) > 1:
            phase, after = self._pending[1]
            if not after.query():
                return
            _, before = self._pending.popleft()
            shares = {phase: 1.0} if isinstance(phase, str) else phase
            for name, share in shares.items():
                self.seconds[name] += share * before.elapsed_time(after) / 1000
            self._spare.append(before)
