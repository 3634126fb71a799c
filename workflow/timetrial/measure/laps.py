"""Where the training clock's time goes, found without ever waiting for the device.

On CUDA the laps are on the GPU's own timeline. So input that the host fetches while the GPU is
still busy costs nothing, and input that keeps the GPU idle costs that idle time.
"""

import time
from collections import deque
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

PHASES = ("input", "copy", "forward", "backward", "communication", "optimizer", "other")
EVENTS_BEFORE_READING = 256


class Laps:
    """Each lap starts where the last one ended. Outside `start` and `stop`, none is counted."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._running = False

    def start(self) -> None:
        self._running, self._last = True, time.perf_counter()

    def end(self, phase: str) -> None:
        if self._running:
            self._count(phase)

    def stop(self) -> None:
        self._running = False

    def read(self) -> None:
        """Add the laps that the device has finished."""

    def _count(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[phase] += now - self._last
        self._last = now


class CudaLaps(Laps):
    def __init__(self) -> None:
        super().__init__()
        self._pending = deque[tuple[str, Any]]()
        self._spare: list[Any] = []

    def start(self) -> None:
        self._running, self._stream = True, torch.cuda.current_stream()
        self._pending.clear()
        self._count("other")  # the first event only starts a lap

    def read(self) -> None:
        while len(self._pending) > 1 and self._pending[1][1].query():
            (_, before), (phase, after) = self._pending.popleft(), self._pending[0]
            self.seconds[phase] += before.elapsed_time(after) / 1000
            self._spare.append(before)

    def _count(self, phase: str) -> None:
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        self._pending.append((phase, event))
        if len(self._pending) > EVENTS_BEFORE_READING:
            self.read()


def laps_for(device: torch.device) -> Laps:
    return CudaLaps() if device.type == "cuda" else Laps()


def end_backward_before_waiting(loss: torch.Tensor, laps: Laps) -> None:
    """DDP waits for its all-reduce in a last callback of the backward pass. This one is first."""
    engine = torch.autograd.Variable._execution_engine
    loss.register_hook(lambda _: engine.queue_callback(lambda: laps.end("backward")))


class LappedDDP(DistributedDataParallel):
    """Sending BatchNorm's statistics is communication, though it happens in the forward pass."""

    laps = Laps()

    def _sync_buffers(self) -> None:
        self.laps.end("forward")
        super()._sync_buffers()
        self.laps.end("communication")
