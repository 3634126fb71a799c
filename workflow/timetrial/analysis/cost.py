"""What a run costs on each target, and the hourly price that would break even."""

import math
from collections.abc import Iterator, Sequence

from timetrial.analysis.allocation import seconds_of_a_job, why_unknown
from timetrial.analysis.cells import Row, names, totals, was_stopped
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.speedups import job_seconds
from timetrial.analysis.statistics import geometric_mean, mean_ratio
from timetrial.records.format import Record
from timetrial.study.settings import AnyWorkload, Study


def cost_rows(evidence: Evidence) -> Iterator[Row]:
    """Price one run of the workload's `job`, or else the measured run with its start-up."""
    study = evidence.study
    prices = {name: target.price_per_hour for name, target in (study.targets or {}).items()}
    if not any(prices.values()):
        return
    for cell in evidence.records:
        workload = study.workloads[cell[0]]
        baseline = evidence.baseline(cell)
        runs = evidence.runs(cell)
        base = evidence.runs(baseline)
        mine = _priced_seconds(workload, runs)
        theirs = _priced_seconds(workload, base)
        seconds = geometric_mean(mine)
        speedup = geometric_mean(theirs) / seconds
        if not workload.job:
            speedup = job_seconds(workload, base) / job_seconds(workload, runs)
            seconds = job_seconds(workload, runs) if workload.quality_target else seconds
        if math.isnan(seconds):
            continue
        price = prices[cell[1]]
        base_price = prices[str(study.baseline)]
        row = names(cell) | {"baseline": study.baseline, "currency": study.currency}
        row |= {"price_per_hour": price, "hours": seconds / 3600, "doubts": evidence.doubts(cell)}
        row["cost"] = price * seconds / 3600 if price else None
        row["remarks"] = _what_is_priced(study, cell[0], runs[0])
        if base_price and cell[1] != study.baseline and not math.isnan(speedup):
            noise = mean_ratio([(theirs, mine)], evidence.pilot(cell))
            break_even = noise.scaled(base_price * speedup / noise.value)
            row |= break_even.named("break_even_price", "break_even")
            row["cost_ratio"] = price / break_even.value if price else None
            row["doubts"] = evidence.doubts(cell, baseline)
        yield row


def _priced_seconds(workload: AnyWorkload, runs: Sequence[Record]) -> list[float]:
    if not (job := workload.job):
        return totals(runs)
    is_known = not any(why_unknown(job, run) for run in runs)
    return [seconds_of_a_job(job, run) for run in runs] if is_known else []


def _what_is_priced(study: Study, name: str, run: Record) -> list[str]:
    """A remark, where the table's caption would not say it."""
    if study.workloads[name].job:
        has_others = not all(each.job for each in study.workloads.values())
        return ["for the training time of one run of its job"] if has_others else []
    if was_stopped([run]):
        return [f"only the start-up and {run.effective.steps:,} timed steps are priced"]
    return [f"for {run.samples:,} samples"] if name in study.sweep_points and run.samples else []
