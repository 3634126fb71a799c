"""Whether a side is slower than a limit allows, and whether more runs could change the answer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from timetrial.analysis.comparability import NOT_REBUILT
from timetrial.analysis.coverage import covers_an_epoch, one_sided_warmup, was_shortened
from timetrial.analysis.doubts import Doubt
from timetrial.analysis.statistics import Ratio, geometric_mean, verdict
from timetrial.records.format import Record

# Looking after every round would find differences by chance. So an early answer must hold at this
# far stricter level, and the usual interval stays nearly right (the Haybittle-Peto rule).
EARLY_CONFIDENCE = 0.998
FEWEST_ROUNDS = 3
MOST_ROUNDS = 30  # unless `max_repeats` is given. A shared machine needs that many

Gate = Literal["passed", "failed", "undecided"]


class Obstacle(NamedTuple):
    """Why the runs show less than their interval says."""

    reason: str
    may_fail: bool = False  # if a slowdown is shown all the same


def gate(ratio: Ratio, limit: float, obstacle: Obstacle | None = None) -> Gate:
    """`limit` is the share by which a step may take longer."""
    slowest = 1 / (1 + limit)
    if ratio.low is not None and ratio.low >= slowest:
        return "undecided" if obstacle else "passed"
    is_slower = ratio.high is not None and ratio.high < slowest
    return "failed" if is_slower and (not obstacle or obstacle.may_fail) else "undecided"


def obstacle_of(
    runs: Sequence[Record], base: Sequence[Record], doubts: Sequence[Doubt], margin: float
) -> Obstacle | None:
    """The records are as they were stored, and the doubts are those about their ratio."""
    both = [*runs, *base]
    for doubt in doubts:
        if doubt.kind in (NOT_REBUILT, "ended early", "different counting"):
            return Obstacle(doubt.text)
    counts = {_count(run) for run in both}
    if len(counts) > 1 and any(is_unsure for is_unsure, *_ in counts):
        return Obstacle("the sides' samples could not be counted alike (check --samples-per-step)")
    if len(set(map(covers_an_epoch, both))) > 1 and runs[0].settings["workload"].get("thin_to"):
        return Obstacle("an epoch's end was timed on one side only")
    scripts = [run.script for run in both if run.script]
    unsure = {script.epoch.uncertainty for script in scripts if script.epoch} - {None}
    if unsure & {"long end", "unseen end"} or any(script.why_not_thinned for script in scripts):
        return Obstacle("an epoch could not be timed whole", may_fail=True)
    has_pauses = any(doubt.kind == "long pauses" for doubt in doubts)
    is_weight_unsure = unsure or (has_pauses and any(map(was_shortened, both)))
    if is_weight_unsure and _speed_of_steps(runs) * (1 + margin) < _speed_of_steps(base):
        return Obstacle("its steps are slower, and the weight of all else is unsure", may_fail=True)
    are_steps = any(script.samples_from == "steps" for script in scripts)
    if are_steps and len({run.settings["workload"]["command"] for run in both}) > 1:
        reason = "the commands' steps may hold different numbers of samples"
        return Obstacle(f"{reason} (if they do not, set --samples-per-step)", may_fail=True)
    note = one_sided_warmup(runs, base)
    return Obstacle(note, may_fail=True) if note else None


def _speed_of_steps(runs: Sequence[Record]) -> float:
    """Without their pauses and the ends of epochs."""
    speeds = []
    for run in runs:
        others = sum(run.phases[0].get(phase, 0) for phase in ("pauses", "epoch_end"))
        speeds.append((run.samples or 0) / ((run.clocks.train or 0) - others))
    return geometric_mean(speeds)


def _count(run: Record) -> tuple[bool, int | None, int | None]:
    """Whether the count of samples is unsure, and the two batches that it may be."""
    assert run.script
    is_unsure = bool(run.script.uncertainty) or run.script.samples_from == "steps"
    return is_unsure, run.effective.global_batch, run.script.other_batch


def is_settled(strict: Ratio, margin: float, limit: float | None) -> bool:
    """Whether an interval at EARLY_CONFIDENCE answers the question."""
    if limit is None:
        return verdict(strict, margin) != "inconclusive"
    return gate(strict, limit) != "undecided"
