"""What a reader should know about the runs of one cell, apart from any comparison."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from timetrial.analysis.busy import HOST_BOUND, LEAST_BUSY, is_host_bound, readings_disagree
from timetrial.analysis.cells import finished, speeds
from timetrial.analysis.counts import count_doubts, count_remarks, uncertain_count
from timetrial.analysis.coverage import PART, ended_early, part_of_the_job, was_shortened
from timetrial.analysis.doubts import Advice, Doubt, Remark
from timetrial.analysis.pace import has_a_slow_start, pace_doubts
from timetrial.common.machine import GPU_DEVICES
from timetrial.common.messages import counted
from timetrial.common.pauses import PAUSED_SHARE
from timetrial.records.disturbance import disturbance
from timetrial.records.format import Record
from timetrial.records.older import unchecked_settings
from timetrial.records.protocol import PROTOCOL

FAILURES = {"oom": "out of memory", "diverged": "diverged"}
NOT_TRIED = "not tried"
STATES = FAILURES | {"missing": "not measured", "skipped": NOT_TRIED}  # of a cell with no result
MISSED_TARGET = "missed the quality target"
CLOCK_TOLERANCE = 0.02
NOTICEABLE_CPU_SHARE = 0.2
THROTTLED_SHARE = 0.1  # of the training time, summed over the cores
STALL_SECONDS = 2
STALL_SHARE = 0.05
STALL_FACTOR = 5
SHORTEST_RUN = 1  # second of training
OUTLIER_FACTOR = 1.2  # from the median
OUTLIER_DEVIATIONS = 5  # in median deviations
# The keys of a recipe that some workloads or targets have no use for.
MAY_NOT_APPLY = (
    "channels_last",
    "fast_layers",
    "shard",
    "attention",
    "activation_checkpointing",
    "keep_memory",
    "overlap_copies",
    "loader_workers",
    "cudnn_autotune",
    "cuda_graph",
)


def _load(run: Record) -> str | None:
    if cause := disturbance(run):
        return cause
    if (run.usage.cpu_share_of_others or 0) > NOTICEABLE_CPU_SHARE:
        return "other programs kept the CPU busy"
    return "the GPU was busy at the start" if run.hardware.gpu_busy else None


def _stalled(run: Record) -> bool:
    """Whether one segment of the loss curve took far longer per step than the others."""
    steps = np.diff([0, *run.losses.curve_steps])
    seconds = np.diff([0, *run.losses.curve_seconds])
    if len(steps) < 3 or run.script:  # a command has its `pauses`
        return False
    usual = np.median(seconds / steps) * steps
    is_large = seconds - usual > max(STALL_SECONDS, STALL_SHARE * seconds.sum())
    return bool((is_large & (seconds > STALL_FACTOR * usual)).any())


def _clocks_disagree(run: Record) -> bool:
    wall = run.clocks.train
    events = run.clocks.train_by_events
    return wall is not None and events is not None and abs(events / wall - 1) > CLOCK_TOLERANCE


def _overridden(run: Record) -> str | None:
    chosen = run.settings["recipe"].get("env", {}).get("OMP_NUM_THREADS")
    changes = ", ".join(
        f"{name} from {was} to {found}"
        for name, (was, found) in (run.overridden or {}).items()
        if (name, found) != ("threads", chosen)
    )
    whose = "script" if run.script else "model"
    return f"the {whose}'s code changed {changes}" if changes else None


def _unchecked(run: Record) -> str | None:
    names = unchecked_settings(run)
    return f"a change of {' or '.join(names)} would go unnoticed" if names else None


def _changes_not_made(run: Record) -> str:
    states = (run.effective.changes or {}).items()
    failed = (f"'{name}' was not made ({s})" for name, s in states if s not in ("made", "already"))
    return ", ".join(failed)


def _paused(run: Record) -> bool:
    """Whole rounds hold a fair share of pauses, unless those depend on the length of an epoch."""
    script = run.script
    if script and script.round_steps and not was_shortened(run):
        return False
    paused = max((phases.get("pauses", 0) for phases in run.phases), default=0)
    return paused > PAUSED_SHARE * (run.clocks.train or 0)


# By kind of doubt: a note if it applies to a finished run, and otherwise something false.
RUN_CHECKS: dict[str, Callable[[Record], object]] = {
    "busy machine": _load,
    "unknown load": lambda run: (
        run.usage.cpu_share_of_others is None and "other programs' load was not measured"
    ),
    "throttled": lambda run: (
        (run.usage.throttled_seconds or 0) > THROTTLED_SHARE * (run.timed_seconds or 0)
        and "its CPU quota held training up"
    ),
    "no lock": lambda run: run.hardware.lock_failed and "other studies could not be locked out",
    "stalled training": lambda run: _stalled(run) and "training stalled for a while",
    "short runs": lambda run: (
        (run.timed_seconds or 0) < SHORTEST_RUN
        and f"training was too short to time (under {SHORTEST_RUN} s)"
    ),
    "failed compilation": lambda run: (
        run.effective.compile_failed and "torch.compile did not work, so the model ran without it,"
    ),
    "no CUDA graph": lambda run: (
        run.effective.why_no_graph and f"it trained eagerly, since {run.effective.why_no_graph},"
    ),
    "change not made": _changes_not_made,
    HOST_BOUND: lambda run: (
        is_host_bound(run)
        and f"the GPU was under {LEAST_BUSY:.0%} busy, so a faster one would gain little,"
    ),
    "unsure busy share": lambda run: (
        readings_disagree(run) and "the profiler and the driver disagree on how busy the GPU was"
    ),
    "late compilation": lambda run: (
        run.effective.compiled_on_the_clock and "compiled again on the training clock"
    ),
    "data on disk": lambda run: run.effective.data_in == "disk" and "the data was read from disk",
    "unpinned batches": lambda run: (
        run.effective.device in GPU_DEVICES
        and run.effective.pinned is False
        and "batches were not pinned"
    ),
    "clock mismatch": lambda run: (
        _clocks_disagree(run) and "device events and the wall clock disagree"
    ),
    "overridden settings": _overridden,
    "emulated bf16": lambda run: (
        (run.effective.precision, run.hardware.native_bf16) == ("bf16", False)
        and "bf16 was emulated"
    ),
    "timed whole": lambda run: (
        run.is_timed_whole and "no step was seen, so the whole command was timed, with start-up,"
    ),
    "steps as samples": lambda run: (
        run.script
        and run.script.samples_from == "steps"
        and "a step counts as one sample, since 'samples_per_step' is not set,"
    ),
    "sample count": uncertain_count,
    "ended early": ended_early,
    PART: part_of_the_job,
    "slow start": has_a_slow_start,
    "long pauses": lambda run: (
        _paused(run) and f"long pauses took over {PAUSED_SHARE:.0%} of the training time"
    ),
    "unchecked device": lambda run: (
        run.script and not run.effective.device and "the device that it used could not be seen"
    ),
    "unchecked processes": lambda run: (
        run.script
        and run.script.timed_by == "progress"
        and (run.effective.processes or 1) > 1
        and "the number of processes that trained could not be seen"
    ),
    "unchecked settings": _unchecked,
    "old protocol": lambda run: run.protocol != PROTOCOL and "older measuring code was used",
}
# These are worth knowing, but cast no doubt on a time.
EVENTS: dict[str, Callable[[Record], object]] = {
    "resumed from a checkpoint": lambda record: record.resumes,
    "evaluation failed": lambda record: record.quality.error,
    MISSED_TARGET: lambda record: record.status == "ok" and record.reached is False,
}


def run_doubts(runs: Sequence[Record]) -> Iterator[Doubt]:
    """The doubts about a cell's finished runs."""
    for kind, check in RUN_CHECKS.items():
        found = defaultdict(list)
        for run in runs:
            if note := check(run):
                found[note].append(run.run_id)
        for note, ids in found.items():
            yield Doubt(kind, f"{note} in {counted(len(ids), 'run')}", runs=tuple(ids))
    yield from _outliers(runs)
    yield from count_doubts(runs)
    yield from pace_doubts(runs)


def _outliers(runs: Sequence[Record]) -> Iterator[Doubt]:
    """Name the runs that lie far from the others. They stay in, since no cause was seen."""
    if len(runs) < 3:
        return
    gaps = np.log(speeds(runs)) - np.median(np.log(speeds(runs)))
    limit = max(np.log(OUTLIER_FACTOR), OUTLIER_DEVIATIONS * np.median(abs(gaps)))
    for run, gap in zip(runs, gaps, strict=True):
        if abs(gap) > limit:
            note = f"run {run.run_id} was {np.exp(gap):.2f}× as fast as the median of its repeats"
            yield Doubt("outlier", note, runs=(run.run_id,))


def _keys_without_effect(run: Record) -> Iterator[str]:
    recipe = run.settings["recipe"]
    effective = run.effective
    in_effect = {key: getattr(effective, key) for key in MAY_NOT_APPLY}
    in_effect["tf32"] = effective.tf32_matmul
    for key, value in in_effect.items():
        is_explained = key == "cuda_graph" and effective.why_no_graph
        if recipe.get(key) and not (value or run.script or is_explained):
            yield f"the recipe's '{key}' has no effect here"
    for change in recipe.get("changes", ()):
        if not run.script:
            yield "the recipe's 'changes' are for commands, and have no effect here"
        elif (effective.changes or {}).get(change) == "already":
            yield f"the script had the change '{change}' already"


def failures(records: Sequence[Record]) -> list[str]:
    failed = Counter(FAILURES[record.status] for record in records if record.status != "ok")
    return [
        failure if count == len(records) else f"{failure} in {count} of {len(records)} runs"
        for failure, count in failed.items()
    ]


def remarks(
    records: Sequence[Record], repeats: int, left_out: int, without: Collection[str] = ()
) -> list[Remark]:
    """Notes that are no doubts: what is missing, what failed, and what was left out.

    `without` names the EVENTS that the caller tells itself.
    """
    if not records:
        return [STATES["missing"]]
    notes: list[Remark] = [*failures(records)]
    if len(records) < repeats:
        notes.append(f"{len(records)} of {repeats} runs")
    if left_out:
        notes.append(f"{counted(left_out, 'disturbed run')} left out")
    for reason in dict.fromkeys(record.script.why_whole for record in records if record.script):
        if reason:
            notes.append(Advice(f"no throughput, because {reason}", "no throughput"))
    for record in finished(records):
        found = [*count_remarks(record), *_keys_without_effect(record)]
        notes += [note for note in found if note not in notes]
    for note, applies in EVENTS.items():
        count = sum(bool(applies(record)) for record in records)
        if count and note not in without:
            notes.append(f"{note} in {counted(count, 'run')}")
    return notes
