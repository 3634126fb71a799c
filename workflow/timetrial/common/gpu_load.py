"""NVML's reading of how busy a GPU is, taken while it trains."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from timetrial.common.machine import nvml

SECONDS_BETWEEN_READINGS = 0.25
LONGEST_PERIOD = 1  # in seconds; a reading is the mean over up to that long before it


class GpuLoad:
    """The GPUs are named by UUID. With none, it does nothing."""

    def __init__(self, uuids: Sequence[str]) -> None:
        self._uuids = uuids
        self._readings: list[tuple[float, float]] = []  # Unix time, and the share

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_over = threading.Event()
        if self._uuids:
            threading.Thread(target=self._follow, args=[is_over], daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def share(self, start: float = 0, end: float = float("inf")) -> float | None:
        """The mean of the readings that lie wholly between two moments, in Unix time."""
        shares = [share for at, share in self._readings if start + LONGEST_PERIOD <= at <= end]
        return round(fmean(shares), 4) if shares else None

    def _follow(self, is_over: threading.Event) -> None:
        is_over.wait(LONGEST_PERIOD)
        while not is_over.is_set() and (share := nvml(self._read)) is not None:
            self._readings.append((time.time(), share))
            is_over.wait(SECONDS_BETWEEN_READINGS)

    def _read(self, api: Any) -> float:
        handles = map(api.nvmlDeviceGetHandleByUUID, self._uuids)
        return fmean(api.nvmlDeviceGetUtilizationRates(each).gpu for each in handles) / 100
