"""The most samples that one process can train on in one pass, before its memory runs out."""

import gc
import sys
from collections.abc import Callable

import numpy as np
import torch

from timetrial.common.machine import peak_bytes, usable_memory
from timetrial.measure.device import is_out_of_memory
from timetrial.measure.input.order import BatchPlan
from timetrial.measure.input.pipeline import copied
from timetrial.measure.run import Run, start_up
from timetrial.measure.step import Trainer
from timetrial.measure.world import World
from timetrial.tasks._shared.augmentation import DRAWS_PER_SAMPLE

SMALLEST = 2  # BatchNorm needs two
LARGEST = 2**16
PRECISION = 1 / 32
MOST_SKIPPED_STEPS = 20  # by fp16, while its scale is too large
SHARE_OF_HOST_MEMORY = 0.8


def find_largest_batch(run: Run) -> None:
    """Search without compilation or DDP, so that a rank that fails leaves no other waiting."""
    task, model, choices, data, timer, *_ = start_up(run)
    gc.enable()
    world = run.world
    device = run.world.device
    samples = len(data.source.splits["train"])
    trainer = Trainer(task, model, run.config.training, choices, World(device), timer)
    device.set_flags(choices.tf32, autotune=False)  # it would tune again for every size

    for_memory: dict[int, bool] = {}  # each size that failed, and whether memory was the cause

    def train(size: int) -> None:
        draws = np.full((size, DRAWS_PER_SAMPLE), 0.5)
        to_the_longest = np.arange(samples)
        plan = BatchPlan(np.arange(size) % samples, draws, global_batch=to_the_longest)
        trainer.step([data.in_layout(copied(data.source.load(plan), device))], lr=0)
        device.synchronize()

    def fits(size: int) -> bool:
        run.report("probing", size)
        try:
            train(size)
            return True
        except (RuntimeError, MemoryError) as error:
            print(f"{size} fail: {str(error)[:200]}", file=sys.stderr)
            for_memory[size] = is_out_of_memory(error)  # or a kernel's limit, such as 2³¹ values
        trainer.optimizer.zero_grad()
        gc.collect()
        device.release_memory()
        return False

    run.report("probing")
    for _ in range(MOST_SKIPPED_STEPS):  # until the optimiser's state takes its room
        train(SMALLEST)
        if trainer.optimizer.state:
            break
    train(SMALLEST)
    # DDP's buckets hold a copy of the gradients throughout.
    trained = (each for each in trainer.model.parameters() if each.requires_grad)
    buckets = [torch.zeros_like(each) for each in trained if world.size > 1]
    largest = largest_that(_within(_host_limit(run), fits) if device.is_cpu else fits)
    del buckets
    is_floor = largest == LARGEST or bool(for_memory and not for_memory[min(for_memory)])
    probes = run.result.probes
    run.result.status = "ok"
    by_rank = world.all_gather((largest, is_floor))
    probes.largest_batch, probes.largest_batch_is_a_floor = min(by_rank)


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
    """Try a size only if the smaller ones predict that it fits, since a full host kills."""
    peaks = {SMALLEST: peak_bytes()}

    def fits_within(size: int) -> bool:
        last = max(peaks)
        each = (peaks[last] - peaks[SMALLEST]) / max(1, last - SMALLEST)
        if peaks[last] + each * (size - last) > limit or not fits(size):
            return False
        peaks[size] = peak_bytes()
        return True

    return fits_within


def _host_limit(run: Run) -> float:
    """The bytes that this process may grow to."""
    used = peak_bytes()
    available = min(usable_memory(), run.config.free_host_bytes)
    return used + SHARE_OF_HOST_MEMORY * (available / run.config.needs.processes - used)
