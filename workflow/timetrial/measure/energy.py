"""Energy, from a GPU's own counter (NVML) or the CPU packages' (RAPL)."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

POWERCAP = Path("/sys/class/powercap")
SECONDS_BETWEEN_READINGS = 10  # a RAPL counter can start again from zero within minutes


class Counter(NamedTuple):
    scope: str
    joules: Callable[[], float | None]  # this rank's, since the counter was made


def energy_counter(device: torch.device) -> Counter | None:
    """One scope for each kind of device, so that two targets of a kind can be compared."""
    if device.type == "cuda":
        return _gpu_board(device)
    if device.type != "cpu":
        return None
    try:
        packages = Packages(POWERCAP)
    except (OSError, ValueError):  # most systems let only root read them
        return None
    if not packages.zones:
        return None
    if int(os.environ.get("LOCAL_RANK", 0)):
        return Counter("CPU packages", lambda: 0)  # the node's first rank counts them
    threading.Thread(target=packages.follow, daemon=True).start()
    return Counter("CPU packages", packages.joules)


def _gpu_board(device: torch.device) -> Counter | None:
    import pynvml

    def joules() -> float | None:
        try:
            return (pynvml.nvmlDeviceGetTotalEnergyConsumption(board) - first) / 1000
        except pynvml.NVMLError:
            return None

    try:
        pynvml.nvmlInit()
        # By UUID, since NVML's numbers ignore CUDA_VISIBLE_DEVICES.
        uuid = torch.cuda.get_device_properties(device).uuid
        board = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        first = pynvml.nvmlDeviceGetTotalEnergyConsumption(board)
    except pynvml.NVMLError:  # before Volta, and for a MIG slice
        return None
    return Counter("GPUs", joules)


class Packages:
    """The other zones (cores, DRAM, the platform) overlap with these, or are often absent."""

    def __init__(self, powercap: Path) -> None:
        zones = sorted(powercap.glob("intel-rapl:*"))  # AMD's have this name too
        self.zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
        self._ranges, self._last = self._read("max_energy_range_uj"), self._read("energy_uj")
        self._microjoules, self._lock = 0, threading.Lock()

    def joules(self) -> float | None:
        with self._lock:
            try:
                now = self._read("energy_uj")
            except (OSError, ValueError):
                return None
            for new, old, span in zip(now, self._last, self._ranges, strict=True):
                self._microjoules += new - old + (span if new < old else 0)
            self._last = now
            return self._microjoules / 1e6

    def follow(self) -> None:
        while self.joules() is not None:
            time.sleep(SECONDS_BETWEEN_READINGS)

    def _read(self, name: str) -> list[int]:
        return [int((zone / name).read_text()) for zone in self.zones]
