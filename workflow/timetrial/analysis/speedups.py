"""Each target against the baseline: by workload, by group, and over all workloads."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from timetrial.analysis.checks import SAME_SOFTWARE, SAME_WORK, cell_notes, differing
from timetrial.analysis.statistics import geometric_mean, mean_ratio
from timetrial.study.record import Record
from timetrial.study.settings import Study
from timetrial.study.spec import Cell

Row = dict[str, Any]
Pair = tuple[list[Record], list[Record]]  # a target's finished runs, and the baseline's
Cells = Mapping[Cell, Sequence[Record]]


def speedup_rows(study: Study, cells: Cells) -> Iterator[Row]:
    for cell, records in cells.items():
        workload, target, recipe = cell
        runs, base = _finished_pair(study, cells, cell)
        notes = cell_notes(records, study.repeats)
        row: Row = {
            "workload": workload,
            "target": target,
            "recipe": recipe,
            "baseline": study.baseline,
            "repeats": len(runs),
            "baseline_repeats": len(base),
            "task": study.workloads[workload].task,
        }
        if runs:
            qualities = [run.quality.value for run in runs if run.quality.value is not None]
            row |= {
                "samples_per_second": geometric_mean(rates(runs)),
                "total_seconds": _mean_total(runs),
                "quality_metric": runs[0].quality.metric,
                "quality": fmean(qualities) if qualities else None,
            }
        if runs and base:
            ratio = mean_ratio([(rates(runs), rates(base))])
            unlike = differing([*runs, *base], SAME_WORK)
            row |= {
                "speedup": ratio.value,
                "speedup_total": _mean_total(base) / _mean_total(runs),
                "comparable": word(not unlike),
            }
            if target != study.baseline:  # against itself, the baseline is exactly 1
                row |= {"ci_low": ratio.low, "ci_high": ratio.high}
            if different := unlike + differing([*runs, *base], SAME_SOFTWARE):
                notes.append(f"different {', '.join(different)}")
        elif runs:
            notes.append("the baseline has no finished run")
        yield row | {"note": "; ".join(notes)}


def overall_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """The geometric mean over the workloads that both the target and the baseline finished."""
    for recipe, target in product(study.recipes, study.targets or {}):
        pairs = [_finished_pair(study, cells, (name, target, recipe)) for name in study.workloads]
        pairs = [(runs, base) for runs, base in pairs if runs and base]
        if pairs and target != study.baseline:
            yield _average_row(study, target, recipe, pairs)


def group_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """By task and by model family, over the workloads that every measured target finished."""
    for recipe in study.recipes:
        finished = {
            (name, target): runs
            for name, target in product(study.workloads, study.targets or {})
            if (runs := _finished_pair(study, cells, (name, target, recipe))[0])
        }
        targets = [t for t in study.targets or {} if any(t == target for _, target in finished)]
        groups = defaultdict[tuple[str, str], list[str]](list)
        for name, workload in study.workloads.items():
            if all((name, target) in finished for target in [*targets, str(study.baseline)]):
                groups["task", workload.task].append(name)
                if family := finished[name, targets[0]][0].effective.get("family"):
                    groups["family", family].append(name)
        for (by, group), names in sorted(groups.items(), key=lambda item: item[0][0] != "task"):
            for target in (target for target in targets if target != study.baseline):
                pairs = [_finished_pair(study, cells, (name, target, recipe)) for name in names]
                yield {"by": by, "group": group, **_average_row(study, target, recipe, pairs)}


def _average_row(study: Study, target: str, recipe: str, pairs: Sequence[Pair]) -> Row:
    ratio = mean_ratio([(rates(runs), rates(base)) for runs, base in pairs])
    return {
        "target": target,
        "recipe": recipe,
        "baseline": study.baseline,
        "workloads": len(pairs),
        "speedup": ratio.value,
        "ci_low": ratio.low,
        "ci_high": ratio.high,
        "comparable": word(not any(differing(runs + base, SAME_WORK) for runs, base in pairs)),
    }


def _finished_pair(study: Study, cells: Cells, cell: Cell) -> Pair:
    runs, base = (
        [record for record in cells[cell[0], target, cell[2]] if record.status == "ok"]
        for target in (cell[1], str(study.baseline))
    )
    return runs, base


def rates(runs: Sequence[Record]) -> list[float]:
    return [run.samples_per_second for run in runs if run.samples_per_second]


def _mean_total(runs: Sequence[Record]) -> float:
    totals = [run.clocks.total for run in runs if run.clocks.total]
    return geometric_mean(totals) if totals else math.nan


def word(flag: bool) -> str:
    return str(flag).lower()
