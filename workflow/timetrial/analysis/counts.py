"""What a reader should know about how a command's samples and steps were counted."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from timetrial.analysis.doubts import Doubt
from timetrial.common.messages import counted
from timetrial.records.format import Record
from timetrial.records.older import counted_alike, first_count_against

SET_IT = "(set 'samples_per_step')"
# Each is filled in with the global batch that was used, and the other one that may be right.
UNCERTAINTIES = {
    "sources": "the DataLoader and the model disagree: {used:,} samples a step were counted, "
    f"and it may be {{other:,}} {SET_IT}",
    "no model": "{used:,} samples a step were counted at the DataLoader, and no model's input "
    f"confirmed it {SET_IT}",
    "views": "{used:,} samples a step were counted at the model, but they may be several views "
    f"of {{other:,}} {SET_IT}",
    "axis": "{used:,} samples a step were counted along the input's first axis, but the batch "
    f"may be its other size, {{other:,}} {SET_IT}",
    "several models": "one model was trained on {used:,} samples a step, which were counted, and "
    f"another on {{other:,}} {SET_IT}",
    "ranks": "the processes may or may not share their batches: {used:,} samples a step were "
    "counted, and it may be {other:,} (set 'samples_per_step' for them all, with "
    "`scaling: strong`)",
    "stated": "'samples_per_step' gives {used:,} samples a step, and {other:,} were seen,",
}


def uncertain_count(run: Record) -> str | None:
    script = run.script
    used = run.effective.global_batch
    if not script or not used or script.samples_from == "steps":
        return None
    if script.uncertainty:
        return UNCERTAINTIES[script.uncertainty].format(used=used, other=script.other_batch)
    contradiction = first_count_against(run)
    if contradiction == "loader":
        return UNCERTAINTIES["stated"].format(used=used, other=script.loader_batch)
    if contradiction == "steps":
        steps = run.effective.steps or 0
        return (
            f"{run.samples:,} samples were counted, but {steps:,} steps of {used:,} make "
            f"{steps * used:,} (`timetrial redo` counts again),"
        )
    return None


def has_no_group(run: Record) -> bool:
    """Whether its processes each trained alone, so that more of them are no scaling."""
    return bool(run.script and run.script.has_group is False)


def count_doubts(runs: Sequence[Record]) -> Iterator[Doubt]:
    """The doubts that leave a ratio of these runs without meaning."""
    if any(map(has_no_group, runs)):
        note = "the processes formed no process group, so each trained a model of its own"
        yield Doubt("separate processes", note, False)
    if not all(counted_alike(*pair) for pair in combinations(runs, 2)):
        note = "samples were counted in different ways (`timetrial redo` counts again)"
        yield Doubt("different counting", note, False)


def count_remarks(run: Record) -> Iterator[str]:
    script = run.script
    if not script:
        return
    if script.samples_from == "model" and not script.uncertainty:
        yield f"samples were counted at the model's input, {run.effective.global_batch:,} a step"
    if (script.updates_per_batch or 1) > 1:
        yield f"each batch feeds {script.updates_per_batch} updates, and counts in each"
    if (script.views or 1) > 1:
        yield f"the model takes {script.views} inputs for each sample, which count as one"
    processes = run.effective.processes or 1
    if script.distinct_batches and script.distinct_batches < processes:
        batches = (
            "one batch" if script.distinct_batches == 1 else f"{script.distinct_batches} batches"
        )
        yield f"{processes} processes share {batches}, so each sample counts once"
    if script.skipped_steps:
        steps = counted(script.skipped_steps, "step")
        yield f"{steps} of another phase, such as a learning-rate finder, left out"
