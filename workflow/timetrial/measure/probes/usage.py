"""What a run uses, apart from time; and how much of the CPU other programs use meanwhile."""

import os
import resource
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from timetrial.measure.world import World
from timetrial.records.parts import Usage

SHORTEST_WATCH = 1  # second; the kernel counts CPU time in hundredths

Amount = TypeVar("Amount", int, float)


class Meter:
    """Measures memory, energy and other programs' load. Energy counts from its creation."""

    def __init__(self, world: World) -> None:
        self.world, self.earlier = world, Usage()  # that of the attempts before a checkpoint
        self._energy = world.device.energy_counter()
        self._cores = (
            range(os.cpu_count() or 1) if sys.platform != "linux" else os.sched_getaffinity(0)
        )
        self._watched = np.zeros(3)
        self._resident = 0

    def forget_warm_up(self, resident_bytes: int) -> None:
        """Leave autotuning and a dataset on the GPU out of the peak. Training needs neither."""
        self._resident = resident_bytes
        self.world.device.peak_bytes(reset=True)

    @contextmanager
    def watching_the_cpu(self) -> Iterator[None]:
        before = self._cpu_seconds()
        yield
        self._watched += self._cpu_seconds() - before

    def usage(self) -> Usage:
        """The usage so far, over all ranks and attempts. Every rank must call this."""
        world, earlier = self.world, self.earlier
        device = (peak := world.device.peak_bytes()) and peak - self._resident
        readings = world.all_gather(self._energy.joules() if self._energy else None)
        joules = None if None in readings else sum(filter(None, readings))
        if joules and earlier.peak_host_bytes:  # a part of the run is no figure for all of it
            joules = earlier.joules and earlier.joules + joules
        return Usage(
            peak_host_bytes=_largest(*world.all_gather(peak_host_bytes()), earlier.peak_host_bytes),
            peak_device_bytes=_largest(*world.all_gather(device), earlier.peak_device_bytes),
            joules=round(joules, 3) if joules else None,  # in a VM, a counter may stand still
            energy_scope=self._energy.scope if self._energy and joules else None,
            cpu_share_of_others=_largest(self._share_of_others(), earlier.cpu_share_of_others),
        )

    def _share_of_others(self) -> float | None:
        """Other programs' share of the cores that this run may use, on its busiest node."""
        ranks: list[Any] = self.world.all_gather(
            (socket.gethostname(), len(self._cores), *self._watched)
        )
        ours = defaultdict[str, float](float)
        for node, _, _, _, own in ranks:
            ours[node] += own
        shares = [
            max(0, busy - ours[node]) / (wall * cores)
            for node, cores, wall, busy, _ in ranks
            if wall >= SHORTEST_WATCH
        ]
        return round(float(max(shares)), 3) if shares else None

    def _cpu_seconds(self) -> np.ndarray:
        """The wall clock, everyone's time on our cores, and that of this rank with its workers."""
        try:
            import psutil
        except ImportError:  # the wall clock then stands still, and the share stays unknown
            return np.zeros(3)
        own = 0.0
        for process in [me := psutil.Process(), *me.children(recursive=True)]:
            with suppress(psutil.Error):
                own += sum(process.cpu_times()[:4])
        cores = [t for core, t in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        busy = sum(t.user + t.nice + t.system + getattr(t, "steal", 0) for t in cores)
        return np.array([time.monotonic(), busy, own])


def peak_host_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _largest(*values: Amount | None) -> Amount | None:
    return max((value for value in values if value is not None), default=None)
