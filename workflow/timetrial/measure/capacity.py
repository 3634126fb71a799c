"""The most samples that one process can train on in one pass, before its memory runs out."""

import gc
import sys
from collections.abc import Callable

import numpy as np
import psutil
import torch

from timetrial.measure.copies import copied
from timetrial.measure.order import Order
from timetrial.measure.run import Run
from timetrial.measure.usage import peak_host_bytes
from timetrial.study.machine import usable_memory
from timetrial.tasks.parts.views import DRAWS_PER_SAMPLE

SMALLEST, LARGEST = 2, 2**16  # BatchNorm needs two
PRECISION = 1 / 32
MOST_SKIPPED_STEPS = 20  # by fp16, while its scale is too large
SHARE_OF_HOST_MEMORY = 0.8


def find_largest_batch(run: Run) -> None:
    """Eagerly, and each rank by itself: one that fails must not leave the others waiting."""
    run.set_up()
    gc.enable()
    trainer, team, samples = run.trainer, run.team, len(run.feeder.splits["train"])
    torch.backends.cudnn.benchmark = False  # it would tune again for every size

    def train(size: int) -> None:
        order = Order(np.arange(size) % samples, np.full((size, DRAWS_PER_SAMPLE), 0.5))
        trainer.step([run.feeder.in_layout(copied(run.feeder.files.made(order), team.device))], 0)
        team.synchronize()

    def fits(size: int) -> bool:
        run.report("probing", size)
        try:
            train(size)
            return True
        except (RuntimeError, MemoryError) as error:  # each library words it in its own way
            print(f"{size} do not fit: {str(error)[:200]}", file=sys.stderr)
        trainer.optimizer.zero_grad()
        gc.collect()
        if team.device.type != "cpu":
            torch.get_device_module(team.device).empty_cache()
        return False

    run.report("probing")
    for _ in range(MOST_SKIPPED_STEPS):  # until the optimiser's state takes its room
        train(SMALLEST)
        if trainer.optimizer.state:
            break
    train(SMALLEST)
    # DDP's buckets hold a copy of the gradients throughout.
    buckets = [torch.zeros_like(each) for each in trainer.model.parameters() if team.size > 1]
    largest = largest_that(_within(_host_limit(run), fits) if team.device.type == "cpu" else fits)
    del buckets
    run.record.probes.largest_batch, run.record.status = min(team.gather(largest)), "ok"


def largest_that(fits: Callable[[int], bool]) -> int:
    low = SMALLEST
    while low < LARGEST and fits(2 * low):
        low *= 2
    high = min(2 * low, LARGEST)
    while high - low > max(1, low * PRECISION):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def _within(limit: float, fits: Callable[[int], bool]) -> Callable[[int], bool]:
    """A host does not refuse memory; it kills. So a size is tried only if the last ones allow."""
    peaks = {SMALLEST: peak_host_bytes()}

    def fits_within(size: int) -> bool:
        last = max(peaks)
        each = (peaks[last] - peaks[SMALLEST]) / max(1, last - SMALLEST)
        if peaks[last] + each * (size - last) > limit or not fits(size):
            return False
        peaks[size] = peak_host_bytes()
        return True

    return fits_within


def _host_limit(run: Run) -> float:
    used, processes = psutil.Process().memory_info().rss, run.spec.target.processes
    free = min(run.team.gather(psutil.virtual_memory().available))
    return used + SHARE_OF_HOST_MEMORY * min(usable_memory() / processes - used, free / processes)
