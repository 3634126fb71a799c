"""The hours that a job needs: in one sentence each, and as an allocation request."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from timetrial.common.messages import counted
from timetrial.publish.text import doubts, wording
from timetrial.publish.text.setup import changes_made, model_name, sample_size
from timetrial.publish.text.wording import joined, number
from timetrial.records.format import Record
from timetrial.study.settings import Study

LEAST_MARGIN = 0.2  # it grows to the upper end of the 95% interval


def allocation_paragraph(study: Study, allocation: pd.DataFrame, runs: Sequence[Record]) -> str:
    """One request for each target, since those are alternatives. A job takes its fastest recipe."""
    known = allocation.dropna(subset="hours")
    if allocation.empty:
        return "No workload of this study states a job."
    if known.empty:
        return "The job's hours are not known yet, since no run has given a throughput."
    latest = {"/".join(run.cell): run for run in runs if run.samples_per_second}
    used = _fastest(known, ["target"])
    sentences = []
    for _, jobs in used.groupby("target", sort=False):
        sentences += [_job(study, row, latest[row.cell]) for row in jobs.itertuples()]
        sentences.append(_request(study, jobs, is_alternative=len(sentences) > len(jobs)))
    seconds = number(used.timed_seconds.mean())
    basis = f"We measured with timetrial, in runs of {seconds} s on average"
    if (used.from_forecasts == "true").any():
        basis += ", some of which did only the first steps of their schedule"
    return " ".join([*sentences, f"{basis}, and assume that a whole job keeps that pace."])


def _fastest(rows: pd.DataFrame, apart: list[str]) -> pd.DataFrame:
    """One row for each job. Points of a sweep that only divide the same job otherwise share one."""
    names = rows.sweep.mask(rows.sweep == "", rows.workload)
    chosen = []
    for _, ways in rows.groupby([names, *apart], sort=False):
        points = ways.drop_duplicates("workload")
        is_one_job = points.global_batch.is_unique and not (points.job_unit == "steps").any()
        for _, job in ways.groupby(names if is_one_job else "workload", sort=False):
            chosen.append(job.nsmallest(1, "hours").assign(points=job.workload.nunique()))
    return pd.concat(chosen)


def _job(study: Study, row: Any, run: Record) -> str:
    effective = run.effective
    size = f", which has {_parameters(effective.parameters)}," if effective.parameters else ""
    what = f"our model ({run.settings['workload'].get('command')}){size}"
    if workload := study.built_in.get(run.workload):
        what = f"{model_name(workload.on(run.target))}{size} on {_data(study, run)}"
    facts = [f"a global batch of {effective.global_batch:,}" if effective.global_batch else None]
    facts += [sample_size([run]), effective.precision and f"{effective.precision} arithmetic"]
    settings = f", with {joined(filter(None, facts))}" if any(facts) else ""
    edits = ""
    if made := changes_made(effective):
        edits = f" Our script will have these changes, as it had when timed: {joined(made)}."
    rate = f"{number(row.samples_per_second)} {'samples' if effective.global_batch else 'steps'}/s"
    return (
        f"We will train {what} for {wording.job_size(row)}{settings}.{edits} On "
        f"{wording.devices(row)} ({row.hardware}) it trains at {rate}, measured in "
        f"{counted(row.repeats, 'run')}.{doubts.as_sentence(row.doubts)}"
    )


def _parameters(count: int) -> str:
    for size, word in ((1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{number(count / size)} {word} parameters"
    return f"{count:,} parameters"


def _data(study: Study, run: Record) -> str:
    name = study.built_in[run.workload].dataset
    path = study.dataset(name).path
    return f"{path.name if path else name} ({run.samples_in('train'):,} training samples)"


def _request(study: Study, jobs: pd.DataFrame, is_alternative: bool) -> str:
    first = jobs.iloc[0]
    needed = jobs.device_hours.sum()
    upper = jobs.device_hours_high.fillna(jobs.device_hours).sum()
    margin = max(LEAST_MARGIN, math.ceil(10 * (upper / needed - 1)) / 10)
    amount = f"{_rounded_up(needed * (1 + margin))} {first.device_kind}-hours"
    if per_node := (study.targets or {})[first.cell.split("/")[1]].gpus_per_node:
        nodes = _rounded_up(jobs.node_hours.sum() * (1 + margin))
        amount = f"{nodes} node-hours, on nodes of {counted(per_node, 'GPU')}"
    opening = "On that hardware, we would instead request" if is_alternative else "We request"
    return (
        f"{opening} {amount}. That is the training time plus a margin of {margin:.0%}, rounded up; "
        "the margin is for start-up, evaluation, checkpoints and failed runs."
    )


def _rounded_up(value: float) -> str:
    """To two significant digits."""
    place = math.floor(math.log10(value)) - 1
    return f"{math.ceil(round(value / 10**place, 6)) * 10**place:,.{max(0, -place)}f}"


def allocation_sentences(allocation: pd.DataFrame) -> Iterator[str]:
    """One for each job, target and recipe."""
    known = allocation.dropna(subset="hours")
    if known.empty:
        return
    for row in _fastest(known, ["target", "recipe"]).itertuples():
        remark = ", the fastest point of its sweep," if row.points > 1 else ""
        spread = "one run, so no interval"
        if pd.notna(row.device_hours_low):
            low, high = (_hours(row, "device_hours", end) for end in ("_low", "_high"))
            spread = f"95% interval {low}–{high}, {counted(row.repeats, 'run')}"
        each = f", or {_hours(row, 'hours')} hours on {wording.devices(row)}"
        yield (
            f"Training {row.workload}{remark} for {wording.job_size(row)} on "
            f"{wording.target_name(row, known.recipe.nunique() > 1)} needs "
            f"{_hours(row, 'device_hours')} {row.device_kind}-hours ({spread})"
            f"{each if row.devices > 1 else ''}.{doubts.as_sentence(row.doubts)}"
        )


def _hours(row: Any, column: str, end: str = "") -> str:
    """A column's value, or an end of its interval, rounded as in the table."""
    value, low, high = (getattr(row, column + each) for each in ("", "_low", "_high"))
    return wording.supported(value, low, high, "")(getattr(row, column + end))
