"""A record's `usage`: memory, energy, and what disturbed the run."""

from typing import TypeVar

from timetrial.common.gpu_load import GpuLoad
from timetrial.common.load import Watch
from timetrial.common.machine import peak_bytes
from timetrial.measure.world import World
from timetrial.records.parts import Usage

Amount = TypeVar("Amount", int, float)


class Meter:
    """Measures memory and energy. Energy counts from its creation."""

    def __init__(self, world: World, watch: Watch, has_graphs: bool = False) -> None:
        self._has_graphs = has_graphs
        self.watch = watch
        self.world = world
        self.before_resume = Usage()  # that of the attempts before a checkpoint
        self._energy = world.device.energy_counter()
        self.load = GpuLoad(world.device.uuids())
        self._resident = 0
        self._least_peak = 0

    def forget_warm_up(self, resident_bytes: int, replay_bytes: int) -> None:
        """Leave autotuning and a dataset on the GPU out of the peak. Training needs neither."""
        self._resident = resident_bytes
        self._least_peak = (self.world.device.peak_bytes(reset=True) or 0) + replay_bytes

    def usage(self) -> Usage:
        """The usage so far, over all ranks and attempts. Every rank must call this."""
        world = self.world
        earlier = self.before_resume
        # The graphs of torch.compile allocate nothing, so the peak would lack the activations.
        device = None if self._has_graphs else world.device.peak_bytes()
        if device:
            device = max(device, self._least_peak) - self._resident
        readings = world.all_gather(self._energy.joules() if self._energy else None)
        joules = None if None in readings else sum(filter(None, readings))
        is_resumed = bool(earlier.peak_host_bytes)
        if joules and is_resumed:  # a part of the run is no figure for all of it
            joules = earlier.joules + joules if earlier.joules else None
        others, stolen = self.watch.shares()
        return Usage(
            peak_host_bytes=_largest(*world.all_gather(peak_bytes()), earlier.peak_host_bytes),
            peak_device_bytes=_largest(*world.all_gather(device), earlier.peak_device_bytes),
            joules=round(joules, 3) if joules else None,  # in a VM, a counter may stand still
            energy_scope=self._energy.scope if self._energy and joules else None,
            cpu_share_of_others=_largest(others, earlier.cpu_share_of_others),
            cpu_share_stolen=_largest(stolen, earlier.cpu_share_stolen),
            suspended_seconds=self.watch.suspended_seconds() + (earlier.suspended_seconds or 0),
            throttled_seconds=self.watch.throttled_seconds() + (earlier.throttled_seconds or 0),
            busy_by_nvml=mean_over_ranks(world, self.load.share()),
        )


def mean_over_ranks(world: World, mine: float | None) -> float | None:
    shares = world.all_gather(mine)
    return None if None in shares else round(sum(filter(None, shares)) / world.size, 4)


def _largest(*values: Amount | None) -> Amount | None:
    return max((value for value in values if value is not None), default=None)
