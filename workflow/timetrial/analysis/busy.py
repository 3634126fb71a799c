"""Whether a GPU's runs measured the GPU, or the host that starts its kernels."""

from collections.abc import Sequence

from timetrial.analysis.cells import mean_of
from timetrial.records.format import Record

HOST_BOUND = "host-bound"
LEAST_BUSY = 0.7  # of the training time
MOST_DISAGREEMENT = 0.15


def device_busy(runs: Sequence[Record]) -> float | None:
    return mean_of(run.device_busy for run in runs)


def is_host_bound(run: Record) -> bool:
    """A GPU that waits for other GPUs is not. Only NVML counts that wait, so it then decides."""
    share = run.usage.busy_by_nvml if (run.effective.processes or 1) > 1 else run.device_busy
    return share is not None and share < LEAST_BUSY


def readings_disagree(run: Record) -> bool:
    kernels = run.usage.busy_by_kernels
    nvml = run.usage.busy_by_nvml
    if kernels is None or (run.effective.processes or 1) > 1:
        return False
    return abs(kernels - (min(1, kernels) if nvml is None else nvml)) > MOST_DISAGREEMENT


def kernel_speedup(runs: Sequence[Record], base: Sequence[Record], speedup: float) -> float | None:
    """The speedup if neither GPU had ever been idle."""
    mine = device_busy(runs)
    theirs = device_busy(base)
    return speedup * theirs / mine if mine and theirs else None
