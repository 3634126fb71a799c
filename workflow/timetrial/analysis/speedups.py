"""Each target against the baseline: by workload, by group, and over all workloads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from timetrial.analysis.breakdown import explanation
from timetrial.analysis.cells import (
    Cells,
    Pair,
    Row,
    finished,
    finished_pair,
    is_open,
    mean_of,
    mean_rate,
    mean_total,
    names,
    rates,
    scaling_of,
    totals,
)
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.comparability import SAME_WORK, differing
from timetrial.analysis.notes import cell_notes, compare
from timetrial.analysis.statistics import geometric_mean, mean_ratio, repeats_to_settle
from timetrial.common.messages import no_difference
from timetrial.records.format import Record
from timetrial.study.settings import Study
from timetrial.study.spec import Cell
from timetrial.study.workload import Workload


def speedup_rows(study: Study, cells: Cells) -> Iterator[Row]:
    for cell, records in cells.items():
        workload, (runs, base) = study.workloads[cell[0]], finished_pair(study, cells, cell)
        row = throughput_row(study, cell, records, base)
        if runs:
            row["total_seconds"] = mean_total(runs)
            row["quality_metric"] = runs[0].quality.metric
            row["quality"] = mean_of(run.quality.value for run in runs)
        if runs and base:
            row["speedup_total"] = job_seconds(workload, base) / job_seconds(workload, runs)
        if runs and base and cell[1] != study.baseline:
            row |= explanation(runs, base)
        yield row


def throughput_row(
    study: Study, cell: Cell, records: Sequence[Record], base: Sequence[Record]
) -> Row:
    """Compare one cell's throughput with the baseline's finished runs, and add any warnings."""
    runs, workload = finished(records), study.workloads[cell[0]]
    notes = cell_notes(records, study.repeats_of(cell[0], records[0].purpose) if records else 0)
    row: Row = names(cell) | {"baseline": study.baseline, "task": workload.task}
    row |= {"repeats": len(runs), "baseline_repeats": len(base)}
    if runs:
        row["samples_per_second"] = rate = geometric_mean(rates(runs))
        row["tokens_per_second"] = workload.tokenizing and rate * workload.tokenizing.length
    if runs and base:
        comparison = compare(study, cell, runs, base)
        row |= {"speedup": 1, "comparable": true_or_false(comparison.comparable)}
        if cell[1] != study.baseline:  # against itself, the baseline is exactly 1
            row |= _ratio([(runs, list(base))])
        if needed := row.get("repeats_needed"):
            notes.insert(0, no_difference(needed, min(len(runs), len(base))))
        notes += comparison.notes
    elif runs:
        notes.append("the baseline has no finished run")
    return row | {"note": "; ".join(notes)}


def job_seconds(workload: Workload, runs: Sequence[Record]) -> float:
    """The seconds that one finished job takes, for use in a ratio. NaN if none finished."""
    if workload.quality_target:  # the runs that missed are paid for too
        reached = sum(bool(run.reached) for run in runs)
        return mean_total(runs) * len(runs) / (reached or float("nan"))
    if workload.scaling == "weak" and totals(runs):  # more processes take more samples
        return mean_total(runs) / (runs[0].samples or 1)
    return mean_total(runs)


def overall_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """The geometric mean over the closed workloads that the target and the baseline finished."""
    for recipe, target in product(study.recipes, study.targets or {}):
        shared = [
            name
            for name in study.workloads
            if all(finished_pair(study, cells, (name, target, recipe)))
            and not is_open(study, name, target, study.baseline)
        ]
        if shared and target != study.baseline:
            yield _average_row(study, cells, shared, target, recipe)


def group_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """By task and by model family, over the closed workloads that all measured targets finished."""
    for recipe in study.recipes:
        done = {
            (name, target): runs
            for name, target in product(study.workloads, study.targets or {})
            if (runs := finished(cells[name, target, recipe]))
        }
        targets = [t for t in study.targets or {} if any(t == target for _, target in done)]
        groups = defaultdict[tuple[str, str], list[str]](list)
        for name, workload in study.workloads.items():
            is_whole = all((name, target) in done for target in [*targets, str(study.baseline)])
            if is_whole and not is_open(study, name, *targets):
                groups["task", workload.task].append(name)
                if family := done[name, targets[0]][0].effective.family:
                    groups["family", family].append(name)
        for (by, group), shared in sorted(groups.items(), key=lambda item: item[0][0] != "task"):
            for target in (target for target in targets if target != study.baseline):
                row = _average_row(study, cells, shared, target, recipe)
                yield {"by": by, "group": group, **row}


def _average_row(
    study: Study, cells: Cells, workloads: Sequence[str], target: str, recipe: str
) -> Row:
    pairs = [finished_pair(study, cells, (name, target, recipe)) for name in workloads]
    return {
        "target": target,
        "recipe": recipe,
        "baseline": study.baseline,
        "workloads": len(pairs),
        "repeats": min(len(runs) for pair in pairs for runs in pair),
        "comparable": true_or_false(
            not any(differing(runs + base, SAME_WORK) for runs, base in pairs)
        ),
        "scaling": scaling_of(study, workloads),
        "samples_per_second": mean_rate(runs for runs, _ in pairs),
        "baseline_samples_per_second": mean_rate(base for _, base in pairs),
        **_ratio(pairs),
    }


def _ratio(pairs: Sequence[Pair]) -> Row:
    both = [(rates(runs), rates(base)) for runs, base in pairs]
    return mean_ratio(both).named("speedup", "ci") | {"repeats_needed": repeats_to_settle(both)}
