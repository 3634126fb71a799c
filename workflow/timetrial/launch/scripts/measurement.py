"""Put together the measurement of a command, from its timings and what the hook reported."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from timetrial.common.gpu_load import GpuLoad
from timetrial.launch.scripts.provenance import libraries
from timetrial.launch.scripts.timing import Timing
from timetrial.records.environment import instruction_set, speed_variables
from timetrial.records.parts import Clocks, Edit, Losses, Measurement, Script
from timetrial.records.protocol import TIMING
from timetrial.study.command import Command

SHARE_OF_STEPS = 0.9
ADD_PROGRESS = r"Add 'progress', a pattern for the step number in its output, such as 'step (\d+)'"

Report = Mapping[str, Any]


def add_steps(
    result: Measurement, command: Command, timings: Sequence[Timing], launched: float
) -> None:
    """Add the clocks. There is a timing for each rank, or one for them all."""
    slowest = max(timings, key=lambda timing: timing.train)
    result.clocks = Clocks(
        startup=round(slowest.ready - launched, 6),
        warmup=round(slowest.start - slowest.ready, 6),
        train=round(slowest.train, 6),
        total=round(
            (slowest.start + slowest.train if slowest.epoch else slowest.end) - launched, 6
        ),
    )
    result.phases = [timing.phases() for timing in timings]
    steps, seconds = slowest.curve()
    result.losses = Losses(
        curve_steps=steps, curve_seconds=seconds, curve_losses=[None] * len(steps)
    )
    result.effective.steps = sum(slowest.steps)
    result.effective.warmup_steps = slowest.warmup_steps
    timed_by: Any = "progress" if command.progress else "optimizer"
    result.script = Script(timed_by, slowest.was_stopped, pauses=len(slowest.pauses()))
    result.script.skipped_steps = slowest.skipped_steps or None
    result.script.epoch = slowest.epoch
    result.script.round_steps = slowest.round_steps
    result.script.slowest_warmup = round(slowest.slowest_warmup, 6)
    result.effective.timing = TIMING


def add_training(result: Measurement, reports: Sequence[Report]) -> None:
    """Add what the hook found in the optimiser's weights."""
    result.effective = replace(result.effective, **reports[0]["effective"])
    result.effective.compiled_on_the_clock = max(each["compiled_on_the_clock"] for each in reports)
    losses = reports[0]["first_losses"]
    result.losses.first = [float(f"{x:.7g}") if math.isfinite(x) else None for x in losses]
    changes = reports[0]["changes"]
    result.effective.changes = changes["states"] or None
    if result.script and changes["edits"]:
        by_change = changes["edits"].items()
        result.script.edits = {name: [Edit(**each) for each in edits] for name, edits in by_change}
    if not all(each["is_finite"] for each in reports):
        result.status = "diverged"


def add_device_busy(
    result: Measurement, timings: Sequence[Timing], kernels: Sequence[Report], load: GpuLoad
) -> None:
    """Both shares are of the steps alone, so NVML's is left out if pauses weigh in it."""
    timing = timings[0]
    seconds = sum(timing.seconds) - sum(timing.pauses())
    if len(kernels) == len(timings):
        step_seconds = seconds / sum(timing.steps)
        share = fmean(each["seconds"] for each in kernels) / step_seconds
        result.usage.busy_by_kernels = round(share, 4)
    if seconds > SHARE_OF_STEPS * (timing.end - timing.start):
        result.usage.busy_by_nvml = load.share(timing.start, timing.end)


def add_processes(result: Measurement, main: Report, processes: Sequence[Report]) -> None:
    """Add the software of the process that trained, and the peak memory of them all."""
    effective = result.effective
    usage = result.usage
    torch = main["torch"] or {}
    result.libraries = libraries(main)
    result.environment = speed_variables(main["environment"])
    effective.compile = torch.get("compile")
    threads = torch.get("threads", effective.threads)
    if threads != effective.threads:
        result.overridden["threads"] = [str(effective.threads), str(threads)]
        effective.threads = threads
    if capability := torch.get("instruction_set"):
        result.hardware.instruction_set = instruction_set(capability, main["environment"])
    peaks = [usage.peak_host_bytes or 0, *(each["peak_host_bytes"] for each in processes)]
    on_gpus = [(each["torch"] or {}).get("peak_device_bytes", 0) for each in processes]
    usage.peak_host_bytes = max(peaks)
    usage.peak_device_bytes = max(on_gpus) or None


def why_no_step(processes: Sequence[Report], command: Command, seen: int, has_matched: bool) -> str:
    """Why no step could be timed, and what to add."""
    if seen > command.warmup_steps and not command.progress:
        return "it left without Python's exit handlers. Set 'steps'"
    if seen > command.warmup_steps:
        return "its step numbers all came at once. Make it flush its output, or print more often"
    if seen or has_matched:
        return f"it reached only step {seen:,}, which is warm-up. Lower 'warmup_steps'"
    if command.progress:
        return "no line of its output matched 'progress'. Check the pattern against its log"
    versions = [each["torch"]["libraries"]["torch"] for each in processes if each["torch"]]
    if not processes:
        cause = "it started no Python that reads PYTHONPATH"
    elif not versions:
        cause = "it did not import torch"
    elif versions[0].startswith("1."):
        cause = f"torch {versions[0]} is older than 2.0"
    else:
        cause = "it never called a torch optimiser's step()"
    return f"{cause}. {ADD_PROGRESS}"
