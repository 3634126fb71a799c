"""What a reader should know about a group of runs, and about a comparison of two."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from timetrial.analysis import comparability
from timetrial.analysis.cells import is_open
from timetrial.analysis.comparability import differing
from timetrial.common.messages import counted
from timetrial.records.format import Record
from timetrial.study.settings import Study
from timetrial.study.spec import Cell

FAILURES = {"oom": "out of memory", "diverged": "diverged"}
MISSED_TARGET = "missed the quality target"
CLOCK_TOLERANCE = 0.02
BUSY_CPU_SHARE = 0.2
STALL_SECONDS, STALL_SHARE, STALL_FACTOR = 2, 0.05, 5


def _stalled(record: Record) -> bool:
    """Whether one segment of the loss curve took far longer per step than the others."""
    steps = np.diff([0, *record.losses.curve_steps])
    seconds = np.diff([0, *record.losses.curve_seconds])
    if len(steps) < 3:
        return False
    usual = np.median(seconds / steps) * steps
    is_large = seconds - usual > max(STALL_SECONDS, STALL_SHARE * seconds.sum())
    return bool((is_large & (seconds > STALL_FACTOR * usual)).any())


EVENTS: dict[str, Callable[[Record], object]] = {
    "resumed from a checkpoint": lambda record: record.resumes,
    "evaluation failed": lambda record: record.quality.error,
    MISSED_TARGET: lambda record: record.status == "ok" and record.reached is False,
    "the GPU was busy at the start": lambda record: record.hardware.gpu_busy,
    "other studies could not be locked out": lambda record: record.hardware.lock_failed,
    "other programs kept the CPU busy": lambda r: (
        (r.usage.cpu_share_of_others or 0) > BUSY_CPU_SHARE
    ),
    "training stalled for a while": _stalled,
    "compiled again on the training clock": lambda r: r.effective.compiled_on_the_clock,
    "the data was read from disk": lambda record: record.effective.data_in == "disk",
    "the untrained output was not checked": lambda r: (
        r.status == "ok" and not r.probes.untrained_output
    ),
}


class Comparability(NamedTuple):
    comparable: bool
    notes: list[str]


def compare(
    study: Study, cell: Cell, runs: Sequence[Record], base: Sequence[Record]
) -> Comparability:
    """Check whether two groups of finished runs are comparable, and note how they differ."""
    (name, target, _), both = cell, [*runs, *base]
    workload, notes = study.workloads[name], []
    unlike = differing(both, comparability.SAME_WORK)
    comparable = not unlike
    if target != study.baseline and is_open(study, name, target, study.baseline):
        side = target if is_open(study, name, target) else str(study.baseline)
        whose = "open entry" if side == target else "the baseline is an open entry"
        notes.append(f"{whose}, with its own {', '.join(workload.open[side]) or 'rules'}")
        comparable, unlike = False, differing(both, comparability.SAME_DATA)
    elif workload.scaling == "weak" and "global batch" in unlike:
        batches = [side[0].effective.global_batch for side in (runs, base)]
        notes.append("weak scaling: a global batch of {} against {}".format(*batches))
        unlike = [aspect for aspect in unlike if aspect not in comparability.SAME_BATCHES]
    if different := unlike + differing(both, comparability.SAME_SOFTWARE):
        notes.append(f"different {', '.join(different)}")
    if libraries := comparability.differing_libraries(both):
        notes.append(f"different versions of {', '.join(libraries)}")
    if gap := comparability.quality_gap(runs, base):
        mine, theirs = gap
        notes.append(
            f"quality differs by more than the repeats do: {mine:.3f} against {theirs:.3f}"
        )
    return Comparability(comparable, notes)


def cell_notes(records: Sequence[Record], repeats: int) -> list[str]:
    """Warnings about the runs of one workload, target and recipe, apart from any comparison."""
    if not records:
        return ["not measured"]
    failed = Counter(FAILURES[record.status] for record in records if record.status != "ok")
    notes = [
        failure if count == len(records) else f"{failure} in {count} of {len(records)} runs"
        for failure, count in failed.items()
    ]
    if len(records) < repeats:
        notes.append(f"{len(records)} of {repeats} runs")
    if len({(record.hardware.cpu, *record.hardware.gpus) for record in records}) > 1:
        notes.append("mixed hardware under one target name")
    if len({record.effective.threads for record in records}) > 1:
        notes.append("runs had different numbers of cores (set the target's 'threads')")
    for note, applies in EVENTS.items():
        if count := sum(bool(applies(record)) for record in records):
            notes.append(f"{note} in {counted(count, 'run')}")
    if any(map(_clocks_disagree, records)):
        notes.append("device events and the wall clock disagree")
    if any(r.effective.device == "cuda" and r.effective.pinned is False for r in records):
        notes.append("batches were not pinned")
    return notes


def _clocks_disagree(record: Record) -> bool:
    wall, events = record.clocks.train, record.clocks.train_by_events
    return wall is not None and events is not None and abs(events / wall - 1) > CLOCK_TOLERANCE
