"""Small helpers for the records of one cell: a workload on a target under a recipe."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from timetrial.analysis.statistics import geometric_mean
from timetrial.records.format import Record
from timetrial.records.older import with_one_total_clock
from timetrial.study.settings import Study
from timetrial.study.spec import Cell

Row = dict[str, Any]
Cells = Mapping[Cell, Sequence[Record]]


def names(cell: Cell) -> Row:
    workload, target, recipe = cell
    return {"workload": workload, "target": target, "recipe": recipe}


def finished(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.status == "ok"]


def was_stopped(runs: Iterable[Record]) -> bool:
    """Whether any run is of a command that was stopped after its timed steps."""
    return any(run.script and run.script.was_stopped for run in runs)


def is_open(study: Study, workload: str, *targets: str | None) -> bool:
    return any(target in study.workloads[workload].open for target in targets)


def scaling_of(study: Study, workload: str, records: Iterable[Record]) -> str:
    """A command's scaling is weak only if its global batch was seen to grow with the processes."""
    if built_in := study.built_in.get(workload):
        return built_in.scaling
    timed = [run for run in finished(records) if not run.is_timed_whole]
    processes = {r.effective.processes for r in timed}
    batches = set(map(batch_of, timed))
    return "weak" if len(processes) > 1 and len(batches) > 1 else "strong"


def batch_of(run: Record) -> float:
    """The samples in one step. For a command that does not show them, steps stand for them."""
    return run.effective.global_batch or (run.samples or 1) / (run.effective.steps or 1)


def pace_of(run: Record) -> float:
    """The mean seconds of a command's timed step."""
    return (run.clocks.train or 0) / (run.effective.steps or 1)


def rates(runs: Sequence[Record]) -> list[float]:
    """The throughputs. A command that was timed as a whole has none."""
    return [run.samples_per_second for run in runs if run.samples_per_second]


def speeds(runs: Sequence[Record]) -> list[float]:
    return [run.speed for run in runs if run.speed]


def mean_rate(by_workload: Iterable[Sequence[Record]]) -> float | None:
    """None over different tasks, whose samples are different things, and over several commands."""
    groups = list(by_workload)
    tasks = {runs[0].settings["workload"].get("task") or runs[0].workload for runs in groups}
    return geometric_mean([geometric_mean(rates(r)) for r in groups]) if len(tasks) == 1 else None


def cold(runs: Sequence[Record]) -> list[Record]:
    """The runs that compiled for themselves, and so have the job's warm-up and total time."""
    return [run for run in runs if run.effective.compile_cache != "warm"]


def whole_jobs(runs: Sequence[Record]) -> list[Record]:
    return [run for run in with_one_total_clock(cold(runs)) if run.clocks.total]


def totals(runs: Sequence[Record]) -> list[float]:
    return [run.clocks.total or 0 for run in whole_jobs(runs)]


def mean_total(runs: Sequence[Record]) -> float:
    return geometric_mean(totals(runs))


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
