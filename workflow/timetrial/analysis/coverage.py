"""How much of a command's job its timed steps stand for."""

from collections.abc import Sequence
from statistics import median

from timetrial.analysis.cells import Row, batch_of, mean_of, pace_of
from timetrial.records.format import Record

PART = "part of the job"
NEARLY_ALL = 0.9  # of an epoch's steps
# A warm-up step is very slow if it takes this much longer, both in usual steps and in seconds.
SLOW_STEPS = 20
SLOW_SECONDS = 1
SLOW_SECONDS_OF_AN_EPOCH = 5  # where a whole one was sampled, a slow first step means less
UNCERTAINTIES = {
    "long end": "an epoch's end took too long to wait for, so it counts only in part",
    "unseen end": "the time between epochs was left out, since their length is unknown,",
    "short validation": "over a tenth of an epoch is a validation of which only a part was timed,",
    "uneven ends": "the ends of its epochs took very different times",
    "several loaders": "loaders of different lengths feed it, so its epoch may have another length",
}


def coverage_row(runs: Sequence[Record]) -> Row:
    steps = [each for each in map(_timed_steps, runs) if each]
    epochs = [run.script.epoch for run in runs if run.script and run.script.epoch]
    return {
        "timed_steps": round(median(steps)) if steps else None,
        "epoch_steps": round(median(epoch.steps for epoch in epochs)) if epochs else None,
        "epoch_end_seconds": mean_of(epoch.end_seconds for epoch in epochs),
    }


def _timed_steps(run: Record) -> int | None:
    if run.script:
        return None if run.is_timed_whole else run.effective.steps
    return round(run.samples / batch_of(run)) if run.samples else None


def covers_an_epoch(run: Record) -> bool:
    epoch = run.script and run.script.epoch
    if not epoch or epoch.end_seconds is None:
        return False
    return epoch.is_thinned or _steps_seen(run) >= NEARLY_ALL * epoch.steps


def was_shortened(run: Record) -> bool:
    epoch = run.script and run.script.epoch
    thin_to = run.settings["workload"].get("thin_to")
    return bool(epoch and epoch.is_thinned and thin_to and thin_to < (epoch.batches or 0))


def ended_early(run: Record) -> str | None:
    """A script that is timed to an epoch's end may have no more epochs."""
    workload = run.settings["workload"]
    wanted = workload.get("steps")
    if not (run.script and wanted) or run.script.was_stopped:
        return None
    if workload.get("thin_to") and covers_an_epoch(run):
        return None
    return f"the command ended after {run.effective.steps:,} of {wanted:,} timed steps"


def part_of_the_job(run: Record) -> str | None:
    """A sign that the job has more in it than the timed steps."""
    script = run.script
    if not script:
        return None
    epoch = script.epoch
    if not (script.was_stopped or (epoch and epoch.is_thinned)):
        return None
    is_covered = covers_an_epoch(run)
    if script.why_not_thinned and not is_covered:
        return f"its epoch could not be thinned ({script.why_not_thinned}), so its start was timed"
    if epoch and epoch.uncertainty:
        return UNCERTAINTIES[epoch.uncertainty]
    if epoch and not is_covered and _steps_seen(run) < NEARLY_ALL * epoch.steps:
        return f"only the start of an epoch of {epoch.steps:,} steps was timed"
    shortest = SLOW_SECONDS_OF_AN_EPOCH if is_covered else SLOW_SECONDS
    if _unexplained_seconds(run) > max(shortest, SLOW_STEPS * pace_of(run)):
        return "a step of the warm-up was very slow, as later ones may be,"
    return None


def one_sided_warmup(runs: Sequence[Record], base: Sequence[Record]) -> str | None:
    """Two versions of a script start alike, so such a step may be work that one of them repeats."""
    less, more = sorted(median(map(_unexplained_seconds, side)) for side in (runs, base))
    if more > 2 * less + max(SLOW_SECONDS, SLOW_STEPS / 2 * pace_of(base[0])):
        return (
            f"a step of the warm-up took {more - less:.1f} s longer on one side, as later ones may"
        )
    return None


def _steps_seen(run: Record) -> int:
    """With the warm-up that was asked for. Slow steps that were left out may be the epoch's."""
    warmup: int = run.settings["workload"].get("warmup_steps", 0)
    return (run.effective.steps or 0) + warmup


def _unexplained_seconds(run: Record) -> float:
    """The extra seconds of the slowest warm-up step, unless it compiled or its like was timed."""
    script = run.script
    if not (script and script.slowest_warmup) or run.effective.compile:
        return 0
    timed = (script.epoch and script.epoch.end_seconds) or 0
    if script.round_steps:
        timed += script.round_steps * pace_of(run)
    return script.slowest_warmup if script.slowest_warmup > 2 * timed else 0
