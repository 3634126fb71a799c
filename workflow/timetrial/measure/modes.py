"""The kinds of run, each as the steps that it takes in order."""

import math
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

from timetrial.common.errors import InputError
from timetrial.launch.channel import PROFILED_STEPS, Channel
from timetrial.launch.config import Mode
from timetrial.measure.device import BUSY_GPU, is_out_of_memory
from timetrial.measure.hook.profiler import Profiler
from timetrial.measure.loop import Loop
from timetrial.measure.probes.largest_batch import find_largest_batch
from timetrial.measure.probes.throughput import probe
from timetrial.measure.run import Run
from timetrial.records.parts import Evaluation
from timetrial.study.tasks import METRICS

FEWEST_SCORED = 256  # in a forecast; with fewer, evaluation's fixed costs would be multiplied too


def measure(channel: Channel) -> None:
    """Do this rank's part of the run that the channel describes, and send its result."""
    run = Run.start(channel)
    try:
        MODES[run.config.mode](run)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error) and not run.result.is_finished:
            if run.result.hardware.gpu_busy:
                raise InputError(BUSY_GPU) from None  # it might fit on a free one
            run.result.status = "oom"
            run.send_result()
            traceback.print_exc()
        raise  # the other ranks may be waiting for this one; torchrun ends them once it fails
    if run.world.rank == 0:
        run.send_result()
        run.report("finishing")
    run.world.barrier()  # a rank that failed while leaving would get rank 0 killed too early
    if dist.is_initialized():
        dist.destroy_process_group()


def throughput(run: Run) -> None:
    """Train the whole schedule, and then evaluate."""
    loop = Loop(run, run.config.training.steps)  # start-up and warm-up
    if _train_to_the_end(loop, save=False):
        loop.evaluate()
        loop.finish()
        probe(loop)


def time_to_quality(run: Run) -> None:
    """Evaluate at regular steps, and stop at the first evaluation that reaches the target."""
    training = run.config.training
    result = run.result
    seconds = run.stopwatch.seconds
    result.reached = False
    every = training.eval_every
    loop = Loop(run, training.steps, first_stop=min(every, training.steps))
    metric = METRICS[result.quality.metric]
    goal = training.quality_target or 0

    def is_finished() -> bool:  # once evaluation has failed, the target can never be reached
        return loop.step >= training.steps or bool(result.reached or result.quality.error)

    while not is_finished():
        next_evaluation = (loop.step // every + 1) * every
        until = min(training.steps, next_evaluation)
        loop.train(until)
        if not loop.trainer.is_finite():
            break
        if loop.step == until:
            loop.evaluate()
            value = result.quality.value
            spent = round(seconds["train"] + seconds["evaluation"], 3)  # as MLPerf's logs have it
            result.evaluations.append(Evaluation(until, until * training.batch_size, spent, value))
            result.reached = value is not None and metric.reaches(value, goal)
        loop.save_if_due(finished=is_finished())
    # Runs stop at different steps, so only the order up to the first evaluation is compared.
    if loop.end_training(steps_to_hash=every):
        loop.finish()
        probe(loop)


def forecast(run: Run) -> None:
    """Train the first share of the schedule, save a checkpoint, and evaluate the same share."""
    training = run.config.training
    share = run.config.share
    loop = Loop(run, max(1, round(training.steps * share)))
    if _train_to_the_end(loop, save=True):
        # Whole batches, and one for each worker: a new shape or an idle worker would be multiplied.
        for_workers = loop.trainer.choices.loader_workers * training.batch_size
        wanted = max(FEWEST_SCORED, for_workers, len(loop.data.source.splits["val"]) * share)
        loop.evaluate(math.ceil(wanted / training.batch_size) * training.batch_size)
        loop.finish()
        probe(loop)


def trial(run: Run) -> None:
    """For `timetrial check`: a few steps, a checkpoint, and a few batches of evaluation."""
    if run.result.hardware.gpu_busy:
        raise InputError(BUSY_GPU)
    training = run.config.training
    device = run.world.device
    path = run.config.checkpoint
    loop = Loop(run, min(training.steps, device.trial_steps))
    if _train_to_the_end(loop, save=True):
        loop.evaluate(device.trial_evaluation_batches * training.batch_size)
        loop.finish()
        if run.world.rank == 0 and not _has_room_for_another(path):
            raise InputError(
                f"there is no room for checkpoints in {path.parent}. Free some disk space."
            )


def profile(run: Run) -> None:
    """A few untimed steps, which the first rank takes under the profiler."""
    loop = Loop(run, PROFILED_STEPS + 1)
    profiler = Profiler(torch, PROFILED_STEPS, run.channel.folder, run.world.device.synchronize)
    steps = loop.data.steps(0, loop.last_step)
    if run.world.rank == 0:
        profiler.start()
    for number in range(loop.last_step):
        with torch.profiler.record_function("timetrial input"):
            batches = next(steps)
        loop.trainer.step(batches, lr=0)
        run.report("training", number + 1, loop.last_step)
        profiler.step()
    loop.finish()


def _has_room_for_another(checkpoint: Path) -> bool:
    """A real run writes each new checkpoint beside the old one."""
    if not checkpoint.exists():
        return False
    size = sum(file.stat().st_size for file in checkpoint.parent.glob(f"{checkpoint.name}*"))
    return shutil.disk_usage(checkpoint).free >= size


def _train_to_the_end(loop: Loop, *, save: bool) -> bool:
    """Train, with pauses for checkpoints, and with a last one if `save`. False if it diverged."""
    while loop.step < loop.last_step:
        loop.train(loop.last_step)
        if not loop.trainer.is_finite():
            break
        loop.save_if_due(finished=loop.step == loop.last_step, always_at_the_end=save)
    return loop.end_training()


MODES: dict[Mode, Callable[[Run], None]] = {
    "throughput": throughput,
    "time_to_quality": time_to_quality,
    "forecast": forecast,
    "trial": trial,
    "profile": profile,
    "largest_batch": find_largest_batch,
}
