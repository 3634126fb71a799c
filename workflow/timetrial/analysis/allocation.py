"""The hours that a workload's real job needs on each target, from the runs already made."""

from collections.abc import Iterator

from timetrial.analysis.cells import Row, batch_of, cold, mean_of, names, pace_of, rates
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.scaling import Entry
from timetrial.analysis.statistics import geometric_mean, mean_with_interval
from timetrial.records.format import Record
from timetrial.study.job import Job

FROM_FORECASTS = "from forecast runs"


def allocation_rows(measured: Evidence, forecasts: Evidence) -> Iterator[Row]:
    """Forecast runs stand in where a combination has no whole run."""
    study = measured.study
    for cell in measured.records:
        if not (job := study.workloads[cell[0]].job):
            continue
        evidence = forecasts if forecasts.runs(cell) and not measured.runs(cell) else measured
        runs = evidence.runs(cell)
        target = (study.targets or {})[cell[1]]
        length, unit = job.length
        row: Row = names(cell) | {"job_length": length, "job_unit": unit, "job_runs": job.runs}
        row |= {"repeats": len(runs), "doubts": evidence.doubts(cell)}
        row["remarks"] = evidence.remarks(cell)
        row["from_forecasts"] = true_or_false(evidence is forecasts if runs else None)
        if runs and evidence is forecasts:
            row["remarks"].append(FROM_FORECASTS)
        if runs and (reason := next(filter(None, (why_unknown(job, run) for run in runs)), None)):
            row["remarks"].append(reason)
        elif runs:
            entry = Entry(cell, runs)
            each = [job.runs * seconds_of_a_job(job, run) / 3600 for run in runs]
            hours = mean_with_interval(each, evidence.pilot(cell))
            row |= hours.named("hours") | hours.scaled(entry.devices).named("device_hours")
            share = target.gpus / target.gpus_per_node if target.gpus_per_node else 1
            row |= hours.scaled(target.nodes * share).named("node_hours")
            row |= {
                "hours_per_run": hours.value / job.runs,
                "hardware": entry.hardware,
                "device_kind": entry.device_kind,
                "devices": entry.devices,
                "nodes": target.nodes,
                "samples_per_second": geometric_mean(rates(runs)),
                "global_batch": runs[0].effective.global_batch,
                "timed_seconds": mean_of(run.clocks.train for run in runs),
                "startup_seconds": mean_of(map(_before_training, cold(runs))),
                "cost": target.price_per_hour and target.price_per_hour * hours.value,
            }
        yield row


def why_unknown(job: Job, run: Record) -> str | None:
    if run.is_timed_whole:
        return "no hours, since no step was timed"
    if job.samples and run.script and run.script.samples_from == "steps":
        return "no hours, since its samples could not be counted (set the job's 'steps')"
    if job.epochs and run.script and not (run.script.epoch and run.script.epoch.batches):
        return "no hours, since no epoch was seen (set the job's 'samples' or 'steps')"
    return None


def seconds_of_a_job(job: Job, run: Record) -> float:
    """One run of the job, at this run's pace."""
    assert run.samples_per_second and run.clocks.train
    if job.samples:
        return job.samples / run.samples_per_second
    if run.script:  # its batches may differ in size
        epoch_steps = run.script.epoch.steps if run.script.epoch else 0
        return (job.steps or (job.epochs or 0) * epoch_steps) * pace_of(run)
    batch = batch_of(run)
    steps = job.steps or (job.epochs or 0) * (run.samples_in("train") // batch)
    return steps * batch / run.samples_per_second


def _before_training(run: Record) -> float | None:
    return run.clocks.startup and run.clocks.startup + (run.clocks.warmup or 0)
