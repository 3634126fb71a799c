"""Whether a side is slower than a limit allows, and whether more runs could change the answer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from timetrial.analysis.comparability import NOT_REBUILT
from timetrial.analysis.coverage import covers_an_epoch, one_sided_warmup
from timetrial.analysis.doubts import Doubt
from timetrial.analysis.statistics import Ratio, verdict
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
    runs: Sequence[Record], base: Sequence[Record], doubts: Sequence[Doubt]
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
    if any(run.script and run.script.epoch and run.script.epoch.uncertainty for run in both):
        return Obstacle("an epoch could not be timed whole", may_fail=True)
    are_steps = any(run.script and run.script.samples_from == "steps" for run in both)
    if are_steps and len({run.settings["workload"]["command"] for run in both}) > 1:
        reason = "the commands' steps may hold different numbers of samples"
        return Obstacle(f"{reason} (if they do not, set --samples-per-step)", may_fail=True)
    note = one_sided_warmup(runs, base)
    return Obstacle(note, may_fail=True) if note else None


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
