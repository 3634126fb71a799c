"""What a run costs on each target, and the hourly price that would break even."""

import math
from collections.abc import Iterator

from timetrial.analysis.cells import Row, mean_total, names, totals, was_stopped
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.speedups import job_seconds
from timetrial.analysis.statistics import mean_ratio


def cost_rows(evidence: Evidence) -> Iterator[Row]:
    """Price the whole job, since start-up and evaluation are paid for too."""
    study = evidence.study
    prices = {name: target.price_per_hour for name, target in (study.targets or {}).items()}
    if not any(prices.values()):
        return
    for cell in evidence.records:
        workload = study.workloads[cell[0]]
        baseline = evidence.baseline(cell)
        runs = evidence.runs(cell)
        base = evidence.runs(baseline)
        seconds = job_seconds(workload, runs) if workload.quality_target else mean_total(runs)
        if math.isnan(seconds):
            continue
        price = prices[cell[1]]
        base_price = prices[str(study.baseline)]
        row = names(cell) | {"baseline": study.baseline, "currency": study.currency}
        row |= {"price_per_hour": price, "hours": seconds / 3600, "doubts": evidence.doubts(cell)}
        row["cost"] = price * seconds / 3600 if price else None
        if was_stopped(runs[:1]):
            steps = runs[0].effective.steps
            row["remarks"] = [f"only the start-up and {steps:,} timed steps are priced"]
        speedup = job_seconds(workload, base) / job_seconds(workload, runs)
        if base_price and cell[1] != study.baseline and not math.isnan(speedup):
            noise = mean_ratio([(totals(base), totals(runs))], evidence.pilot(cell))
            break_even = noise.scaled(base_price * speedup / noise.value)
            row |= break_even.named("break_even_price", "break_even")
            row["cost_ratio"] = price / break_even.value if price else None
            row["doubts"] = evidence.doubts(cell, baseline)
        yield row
