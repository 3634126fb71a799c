"""Small helpers for the records of one cell: a workload on a target under a recipe."""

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


def names(cell: Cell) -> Row:
    return dict(zip(("workload", "target", "recipe"), cell, strict=True))


def finished(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.status == "ok"]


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
