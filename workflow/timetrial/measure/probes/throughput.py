"""Short measurements after the run: FLOPs, compute alone, input alone, and hardware peaks."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from timetrial.measure.hook.kernels import KernelClock, steps_to_profile
from timetrial.measure.input.order import Batch
from timetrial.measure.layers import use_original_layers
from timetrial.measure.loop import Loop
from timetrial.measure.memory.prediction import predict
from timetrial.measure.probes.flops import FLOP_RULES, UncountedError, backward_flops, forward_flops
from timetrial.measure.probes.usage import mean_over_ranks
from timetrial.measure.products import linear
from timetrial.measure.recipes import DTYPES
from timetrial.measure.step import Step
from timetrial.measure.timing import Stopwatch
from timetrial.measure.weights import set_attention
from timetrial.measure.world import World
from timetrial.records.parts import Probes
from timetrial.tasks._shared.output_layer import use_lean_output

SHARE_OF_TRAINING = 0.03
SHORT_RUN = 30  # seconds of training; probing each repeat of such a run would cost too much
LEAST_SECONDS = 0.2  # for each probe
MOST_SECONDS = 10
BATCHES_FOR_EACH_WORKER = 4  # with fewer, the wait for the first would count too much
MATRIX_SIDES = (256, 512, 1024, 2048, 4096, 8192)
SECONDS_FOR_A_PRODUCT = 0.01
PRODUCT_TRIES = 3
COPIED_BYTES = 2**28  # more than any CPU's cache


def probe(loop: Loop) -> None:
    """Take the probes. The model is of no use afterwards.

    The result is sent before each, so that a probe that fails or is killed costs nothing else.
    """
    run = loop.run
    is_long = any(run.world.all_gather(run.stopwatch.seconds["train"] > SHORT_RUN))
    wants_all = run.config.probes and run.config.mode != "forecast"
    if wants_all and (is_long or run.config.is_first_repeat):
        chosen = PROBES
    else:
        chosen = [_device_busy] if run.config.needs.device == "cuda" else []
    for take in chosen:
        run.report("probing")
        if run.world.rank == 0:
            run.send_result()
        if any(run.world.all_gather(loop.pauses.signalled)):
            return
        take(loop, run.result.probes)


def _typical(loop: Loop) -> tuple[Step, float]:
    """A step to probe, and the size of the run's mean step over its size."""
    index, scale = loop.data.examples.typical_step(loop.step) if loop.data.examples else (0, 1)
    return next(loop.data.steps(index, index + 1)), scale


def _typical_batch(loop: Loop) -> tuple[Batch, float]:
    """A micro-batch to probe, and the size of the run's mean sample over that of its samples."""
    (batch, *_), scale = _typical(loop)
    result = loop.run.result
    if loop.run.config.packing and result.amount and result.samples:  # its rows vary in number
        size = batch.content["tokens"].numel() / len(batch.indices)
        scale = result.amount.padded / result.samples / size
    if "scored" in batch.content:
        split: Any = loop.data.source.splits["train"]
        batch.content["scored"] = round(
            split.counts.sum() / len(split) * len(batch.indices) / scale
        )
    return batch, scale


def _compute_alone(loop: Loop, probes: Probes) -> None:
    if loop.trainer.choices.uses_fsdp:  # its passes cannot be had without their communication
        return
    step, scale = _typical(loop)

    def compute(count: int) -> None:
        with loop.trainer.no_sync():
            for _ in range(count):
                loop.trainer.step(step, lr=0)

    compute(1)  # after evaluation, caches and the allocator are cold
    seconds = _seconds_each(compute, _budget(loop), loop.run.world) * scale
    probes.compute_samples_per_second = _rounded(loop.trainer.training.batch_size / seconds)


def _device_busy(loop: Loop, _: Probes) -> None:
    """The kernels of a few steps, with their input, over the time of a step on the clock."""
    run = loop.run
    if run.config.needs.device != "cuda":
        return
    step_seconds = run.stopwatch.seconds["train"] / loop.step
    count = min(loop.step, steps_to_profile(step_seconds))
    clock = KernelClock(torch)
    run.world.device.synchronize()
    clock.start()
    for step in loop.data.steps(0, count):
        loop.trainer.step(step, lr=0)
    run.world.device.synchronize()
    share = (clock.stop() or 0) / count / step_seconds
    if examples := loop.data.examples:  # these steps may be longer or shorter than most
        share *= (examples.amount(loop.step).padded / loop.step) / (
            examples.amount(count).padded / count
        )
    run.result.usage.busy_by_kernels = mean_over_ranks(run.world, share or None)


def _input_alone(loop: Loop, probes: Probes) -> None:
    def fetch(count: int) -> None:
        deque(loop.data.steps(loop.step, loop.step + count), maxlen=0)

    fetch(1)  # the epoch's shuffle
    fewest = max(1, loop.data.training_workers * BATCHES_FOR_EACH_WORKER)
    seconds = _seconds_each(fetch, _budget(loop) / 2, loop.run.world, fewest)
    probes.input_samples_per_second = _rounded(loop.trainer.training.batch_size / seconds)


def _flops(loop: Loop, probes: Probes) -> None:
    trainer = loop.trainer
    batch, scale = _typical_batch(loop)
    trainer.drop_graphs()
    # A model has the same FLOPs under every recipe, and none for tokens that are not scored.
    use_original_layers(trainer.model)
    if not trainer.choices.uses_fsdp:  # whose parts cannot be called on their own
        with trainer.choices.autocast(loop.run.world.device):
            use_lean_output(trainer.model, in_chunks=False)
    if loop.run.result.effective.attention:  # a fused kernel's products cannot be seen
        set_attention(trainer.model, "eager")
    probes.flop_rules = FLOP_RULES
    try:
        with trainer.choices.autocast(loop.run.world.device):
            flops = forward_flops(trainer.task, trainer.model, batch.content)
    except UncountedError as error:
        probes.uncounted_operators = list(error.args)
        return
    probes.forward_flops_per_sample = _rounded(scale * flops / len(batch.indices))


def _backward_flops(loop: Loop, probes: Probes) -> None:
    trainer = loop.trainer
    batch, scale = _typical_batch(loop)
    if trainer.choices.uses_fsdp:  # `autograd.grad` cannot reach sharded weights
        return
    if probes.uncounted_operators:
        return
    autocast = trainer.choices.autocast(loop.run.world.device)
    try:
        flops = backward_flops(trainer.task, trainer.model, batch.content, autocast)
    except UncountedError as error:
        probes.uncounted_operators = list(error.args)
        return
    if flops is not None:
        probes.backward_flops_per_sample = _rounded(scale * flops / len(batch.indices))


def _peak(loop: Loop, probes: Probes) -> None:
    run = loop.run
    choices = loop.trainer.choices
    # The convolutions' TF32 counts too, or a CNN could seem to pass the peak.
    in_convolutions = run.result.effective.tf32_cudnn and run.config.info.modality.has_pixels
    run.world.device.set_flags(bool(run.result.effective.tf32_matmul or in_convolutions), False)
    probes.matmul_flops_per_second = _rounded(matmul_peak(DTYPES[choices.precision], run.world))


def _host_to_device(loop: Loop, probes: Probes) -> None:
    """Copy from pinned memory. That link is what most sets a GH200 apart."""
    world = loop.run.world
    if not world.device.has_streams:
        return
    source = torch.ones(COPIED_BYTES, dtype=torch.uint8).pin_memory()
    target = source.to(world.device.handle)

    def copy(count: int) -> None:
        for _ in range(count):
            target.copy_(source, non_blocking=True)

    seconds = _seconds_each(copy, LEAST_SECONDS, world)
    probes.host_to_device_bytes_per_second = _rounded(COPIED_BYTES / seconds)


def _predicted_memory(loop: Loop, probes: Probes) -> None:
    """What `timetrial fit` would have said, so that every real run tests it."""
    run = loop.run
    if run.world.rank or not run.config.predicts_memory:
        return
    is_gpu = not run.world.device.is_cpu
    if run.config.predicted:
        peak, host = run.config.predicted
    else:
        memory = predict(run.config, loop.trainer.choices, is_gpu)
        peak, host = memory.peak, memory.host
    if peak is not None:
        probes.predicted_device_bytes = peak if is_gpu else None
        probes.predicted_host_bytes = host


PROBES = [
    _compute_alone,
    _input_alone,
    _device_busy,  # after those two, since the profiler may slow all later launches
    _flops,
    _peak,
    _host_to_device,
    _backward_flops,
    _predicted_memory,
]


def _budget(loop: Loop) -> float:
    seconds = SHARE_OF_TRAINING * loop.run.stopwatch.seconds["train"]
    return min(max(LEAST_SECONDS, seconds), MOST_SECONDS)


def matmul_peak(dtype: torch.dtype, world: World) -> float:
    """The best FLOPs a second of square products, with all ranks at work together."""
    best = 0.0
    for side in MATRIX_SIDES:
        left, right, result = torch.randn(3, side, side, dtype=dtype, device=world.device.handle)
        ways = [partial(torch.mm, left, right, out=result)]
        if world.device.is_cpu and dtype == torch.float32:  # convolutions reach oneDNN's rate too
            ways.append(partial(linear, left, right))
        budget = 2 * SECONDS_FOR_A_PRODUCT
        seconds = min(
            _seconds_each(partial(_repeat, way), budget, world) for way in ways * PRODUCT_TRIES
        )
        best = max(best, 2 * side**3 * world.size / seconds)
        if seconds > SECONDS_FOR_A_PRODUCT:
            break
    return best


def _repeat(work: Callable[[], object], count: int) -> None:
    for _ in range(count):
        work()


def _seconds_each(
    work: Callable[[int], None], budget: float, world: World, count: int = 1
) -> float:
    """Time one unit of the work, repeating it until it fills most of the budget."""
    while True:
        stopwatch = Stopwatch(world)
        with stopwatch.running("probe"):
            work(count)
        seconds = stopwatch.seconds["probe"]
        if seconds >= 0.6 * budget:
            return seconds / count
        count = math.ceil(count * min(100, budget / seconds))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
