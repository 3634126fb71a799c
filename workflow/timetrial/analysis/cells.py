"""What every table starts from: the records of each workload, target and recipe."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from timetrial.analysis.statistics import geometric_mean
from timetrial.records.format import Record
from timetrial.study.settings import Study
from timetrial.study.spec import Cell

Row = dict[str, Any]
Cells = Mapping[Cell, Sequence[Record]]
Pair = tuple[list[Record], list[Record]]  # a target's finished runs, and the baseline's


def names(cell: Cell) -> Row:
    return dict(zip(("workload", "target", "recipe"), cell, strict=True))


def finished(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.status == "ok"]


def on_baseline(study: Study, cell: Cell) -> Cell:
    return cell[0], str(study.baseline), cell[2]


def finished_pair(study: Study, cells: Cells, cell: Cell) -> Pair:
    return finished(cells[cell]), finished(cells[on_baseline(study, cell)])


def is_open(study: Study, workload: str, *targets: str | None) -> bool:
    return any(target in study.workloads[workload].open for target in targets)


def scaling_of(study: Study, workloads: Iterable[str]) -> str:
    kinds = {study.workloads[name].scaling for name in workloads}
    return kinds.pop() if len(kinds) == 1 else "mixed"


def rates(runs: Sequence[Record]) -> list[float]:
    return [run.samples_per_second for run in runs if run.samples_per_second]


def mean_rate(by_workload: Iterable[Sequence[Record]]) -> float:
    return geometric_mean([geometric_mean(rates(runs)) for runs in by_workload])


def totals(runs: Sequence[Record]) -> list[float]:
    return [run.clocks.total for run in runs if run.clocks.total]


def mean_total(runs: Sequence[Record]) -> float:
    return geometric_mean(totals(runs)) if totals(runs) else math.nan


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
