"""Project whole jobs from short forecast runs, which are compared only with each other."""

from collections.abc import Iterator, Sequence

from timetrial.analysis.cells import Cells, Row, cold, mean_total
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.projection import projected_seconds
from timetrial.analysis.speedups import throughput_row
from timetrial.analysis.statistics import geometric_mean
from timetrial.records.format import Record
from timetrial.records.hardware import hardware_of
from timetrial.study.settings import Study

PROJECTED = ("samples_per_second", "speedup", "ci_low", "ci_high")


def forecast_evidence(study: Study, every_purpose: Cells) -> Evidence:
    chosen = {cell: _of_one_length(study, records) for cell, records in every_purpose.items()}
    return Evidence(study, chosen)


def forecast_rows(evidence: Evidence, measured: Evidence) -> Iterator[Row]:
    """One row for each cell, if the study has or wants forecasts."""
    study = measured.study
    if not study.forecast and not any(evidence.matching.values()):
        return
    for cell in evidence.records:
        workload = study.workloads[cell[0]]
        price = (study.targets or {})[cell[1]].price_per_hour
        runs = evidence.runs(cell)
        base = evidence.runs(evidence.baseline(cell))
        # Forecast runs of unequal length see different samples, so they are not compared.
        base = [run for run in base if not runs or run.purpose == runs[0].purpose]
        row = throughput_row(evidence, cell, compare=bool(base))
        row = {f"projected_{key}" if key in PROJECTED else key: value for key, value in row.items()}
        if row["status"] == "missing":
            row["remarks"] = ["not projected"]
        if runs:
            seconds = _whole_job(study, runs)
            base_seconds = _whole_job(study, base)
            row |= {
                "share": runs[0].purpose.forecast,
                "projected_hours": seconds / 3600,
                "projected_cost": price * seconds / 3600 if price else None,
                "spent_hours": sum(run.clocks.total or 0 for run in runs) / 3600,
            }
            if workload.quality_target:
                row["remarks"] += ["the whole schedule, though a run stops at its quality target"]
            elif len({(hardware_of(run), run.rules) for run in runs + measured.runs(cell)}) == 1:
                row["error"] = seconds / mean_total(measured.runs(cell)) - 1
                if kinds := dict.fromkeys(doubt.kind for doubt in measured.doubts(cell)):
                    row["remarks"] += [f"the error is against runs in doubt ({', '.join(kinds)})"]
            if evidence.scaling([cell[0]]) == "strong":
                row["projected_speedup_total"] = base_seconds / seconds
        yield row


def _of_one_length(study: Study, records: Sequence[Record]) -> list[Record]:
    """Keep the forecasts of the length that the study's `forecast` sets, or else the longest."""
    share = study.forecast or max((record.purpose.forecast or 0 for record in records), default=0)
    return [record for record in records if record.purpose.forecast == share]


def _whole_job(study: Study, runs: Sequence[Record]) -> float:
    scored = [run for run in cold(runs) if not run.quality.error]
    return geometric_mean([projected_seconds(run, study.checkpoint_minutes) for run in scored])
