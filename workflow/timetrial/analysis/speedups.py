"""Each target against the baseline: by workload, by group, and over all workloads."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from timetrial.analysis.breakdown import explanation
from timetrial.analysis.busy import device_busy
from timetrial.analysis.cells import (
    Row,
    batch_of,
    mean_of,
    mean_rate,
    mean_total,
    names,
    rates,
    totals,
    was_stopped,
    whole_jobs,
)
from timetrial.analysis.coverage import coverage_row
from timetrial.analysis.doubts import merged
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.facts import real_rates
from timetrial.analysis.statistics import geometric_mean, mean_with_interval
from timetrial.records.format import Record
from timetrial.records.older import family_of
from timetrial.study.settings import AnyWorkload
from timetrial.study.spec import Cell

LONGER_IN_ALL = "its whole run takes longer, despite a higher throughput"


def speedup_rows(evidence: Evidence) -> Iterator[Row]:
    for cell in evidence.records:
        workload = evidence.study.workloads[cell[0]]
        row = throughput_row(evidence, cell)
        runs = evidence.runs(cell)
        base = evidence.runs(evidence.baseline(cell))
        if runs:
            row |= mean_with_interval(totals(runs), evidence.pilot(cell)).named("total_seconds")
            row |= coverage_row(runs)
            row["device_busy"] = device_busy(runs)
            row["was_stopped"] = was_stopped(runs)
            row["quality_metric"] = runs[0].quality.metric
            row["quality"] = mean_of(run.quality.value for run in runs)
        if runs and base:
            row["speedup_total"] = job_seconds(workload, base) / job_seconds(workload, runs)
            row["remarks"] += longer_in_all(workload, runs, base)
        if "verdict" in row:
            is_mixed = any(doubt.kind == "mixed hardware" for doubt in row["doubts"])
            is_established = row["verdict"] in ("faster", "slower") and not is_mixed
            row |= explanation(runs, base, is_established, (row["ci_low"], row["ci_high"]))
        yield row


def throughput_row(evidence: Evidence, cell: Cell, *, compare: bool = True) -> Row:
    """Compare one cell's throughput with the baseline's."""
    study = evidence.study
    baseline = evidence.baseline(cell)
    runs = evidence.runs(cell)
    base = evidence.runs(baseline) if compare else []
    workload = study.workloads[cell[0]]
    notes = evidence.remarks(cell)
    row: Row = names(cell) | evidence.against(cell) | {"task": workload.task}
    row |= {
        "repeats": len(runs),
        "baseline_repeats": len(base),
        "left_out": evidence.left_out(cell),
        "status": evidence.status(cell),
    }
    if runs:
        rate = mean_with_interval(rates(runs), evidence.pilot(cell))
        row |= rate.named("samples_per_second")
        row |= real_rates(runs, rate.value)
    if runs and base:
        row |= {"speedup": 1} if cell == baseline else evidence.speedup([(cell, baseline)])
    elif runs:
        notes.append("the baseline has no finished run")
    if "advice" in row:
        notes.insert(0, row["advice"])
    doubts = evidence.doubts(cell, baseline if runs and base else None)
    return row | {"doubts": doubts, "remarks": notes}


def job_seconds(workload: AnyWorkload, runs: Sequence[Record]) -> float:
    """The seconds that one finished job takes, for use in a ratio. NaN if none finished."""
    if workload.quality_target:  # the runs that missed are paid for too
        reached = sum(bool(run.reached) for run in runs)
        return mean_total(runs) * len(runs) / reached if reached else math.nan
    if runs and runs[0].script:  # with a set number of steps, a larger batch is more work
        if not workload.steps:
            return mean_total(runs)
        totals_at_steps = [_total_at(workload.steps, run) for run in whole_jobs(runs)]
        return geometric_mean(totals_at_steps) / batch_of(runs[0])
    if workload.scaling == "weak" and totals(runs):  # more processes take more samples
        return mean_total(runs) / (runs[0].samples or 1)
    return mean_total(runs)


def longer_in_all(
    workload: AnyWorkload, runs: Sequence[Record], base: Sequence[Record]
) -> list[str]:
    """A remark if the runs train faster, but lose more than that in start-up and warm-up."""
    if runs[0].is_timed_whole or was_stopped(runs) or workload.quality_target:
        return []
    trains_faster = geometric_mean(rates(runs)) > geometric_mean(rates(base))
    takes_longer = job_seconds(workload, runs) > job_seconds(workload, base)
    return [LONGER_IN_ALL] if trains_faster and takes_longer else []


def _total_at(steps: int, run: Record) -> float:
    """A command's total time, had it been timed for just these steps, and not for whole rounds."""
    assert run.clocks.total
    if not (run.effective.timing and run.clocks.train and run.effective.steps):
        return run.clocks.total
    return run.clocks.total + run.clocks.train * (steps / run.effective.steps - 1)


def overall_rows(evidence: Evidence) -> Iterator[Row]:
    """The geometric mean over the closed workloads that the target and the baseline finished."""
    study = evidence.study
    for recipe, target in product(study.recipes, study.targets or {}):
        workloads = evidence.averaged(target, str(study.baseline))
        shared = [name for name in workloads if _has_ratio(evidence, (name, target, recipe))]
        if shared:
            yield _average_row(evidence, shared, target, recipe)


def group_rows(evidence: Evidence) -> Iterator[Row]:
    """By task and by model family, over the closed workloads that all measured targets finished."""
    study = evidence.study
    for recipe in study.recipes:
        done = {
            (name, target): runs
            for name, target in product(study.workloads, study.targets or {})
            if (runs := evidence.runs((name, target, recipe)))
        }
        targets = [t for t in study.targets or {} if any(t == target for _, target in done)]
        groups = defaultdict[tuple[str, str], list[str]](list)
        for name in evidence.averaged(*targets):
            base = evidence.runs(evidence.baseline((name, "", recipe)))
            if base and targets and all((name, target) in done for target in targets):
                groups["task", study.workloads[name].task].append(name)
                if family := family_of(done[name, targets[0]][0], study.workloads[name]):
                    groups["family", family].append(name)
        for (by, group), shared in sorted(groups.items(), key=lambda item: item[0][0] != "task"):
            for target in (t for t in targets if _has_ratio(evidence, (shared[0], t, recipe))):
                yield {"by": by, "group": group, **_average_row(evidence, shared, target, recipe)}


def _has_ratio(evidence: Evidence, cell: Cell) -> bool:
    baseline = evidence.baseline(cell)
    return cell != baseline and bool(evidence.runs(cell) and evidence.runs(baseline))


def _average_row(evidence: Evidence, workloads: Sequence[str], target: str, recipe: str) -> Row:
    cells = [(name, target, recipe) for name in workloads]
    pairs = [(cell, evidence.baseline(cell)) for cell in cells]
    speedup = evidence.speedup(pairs)
    return {
        "target": target,
        "recipe": recipe,
        **evidence.against(cells[0]),
        "workloads": len(pairs),
        "repeats": min(len(evidence.runs(cell)) for pair in pairs for cell in pair),
        "scaling": evidence.scaling(workloads),
        "samples_per_second": mean_rate(evidence.runs(cell) for cell, _ in pairs),
        "baseline_samples_per_second": mean_rate(evidence.runs(base) for _, base in pairs),
        "doubts": merged({cell[0]: evidence.doubts(cell, base) for cell, base in pairs}),
        **speedup,
        "advice": str(speedup.get("advice", "")),
    }
