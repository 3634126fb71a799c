"""A paragraph for an allocation request: the hours that the job needs, and what they leave out."""

from typing import Any

import pandas as pd

from timetrial.common.messages import counted
from timetrial.publish.text import doubts, wording
from timetrial.publish.text.wording import number
from timetrial.study.settings import Study


def allocation_paragraph(study: Study, allocation: pd.DataFrame) -> str:
    known = allocation.dropna(subset="hours")
    if allocation.empty:
        return "No workload of this study states a job."
    if known.empty:
        return "The job's hours are not known yet, since no run has given a throughput."
    basis = (
        "Each estimate is the job's length divided by the training throughput that we measured "
        f"with timetrial, in runs of at least {number(known.timed_seconds.min())} s"
    )
    if (known.from_forecasts == "true").any():
        basis += ", some of which did only the first steps of their schedule"
    left_out = "start-up and warm-up"
    if known.startup_seconds.notna().any():
        left_out += f" (up to {number(known.startup_seconds.max())} s a run here)"
    kinds = {cell.split("/")[0] in study.built_in for cell in known.cell}
    extras = "evaluation and checkpoints"
    if False in kinds:
        extras += " that did not fall within the timed steps"
    cover = ""
    if known.hours_low.notna().any():
        cover = " The intervals cover only the variation between our runs."
    return " ".join(
        [
            *allocation_sentences(known),
            f"{basis}.",
            f"The estimates leave out {left_out}, {extras}, the preparation of data, failed or "
            "repeated runs, and time in the queue.",
            "They assume that the whole job keeps the measured pace, and node-hours count each "
            f"node whole.{cover}",
        ]
    )


def allocation_sentences(allocation: pd.DataFrame) -> list[str]:
    """One for each row. Points of a sweep that only divide the same job otherwise share one."""
    known = allocation.dropna(subset="hours")
    sentences = []
    names = known.sweep.mask(known.sweep == "", known.workload)
    for _, rows in known.groupby([names, "target", "recipe"], sort=False):
        is_one_job = rows.global_batch.is_unique and not (rows.job_unit == "steps").any()
        remark = ", the fastest point of its sweep," if is_one_job and len(rows) > 1 else ""
        for row in (rows.nsmallest(1, "hours") if remark else rows).itertuples():
            sentences.append(_sentence(row, remark, known.recipe.nunique() > 1))
    return sentences


def _sentence(row: Any, remark: str, names_recipe: bool) -> str:
    spread = "one run, so no interval"
    if pd.notna(row.node_hours_low):
        low, high = (_hours(row, "node_hours", end) for end in ("_low", "_high"))
        spread = f"95% interval {low}–{high}, {counted(row.repeats, 'run')}"
    return (
        f"Training {row.workload}{remark} for {wording.job_size(row)} on "
        f"{wording.target_name(row, names_recipe)} needs {_hours(row, 'node_hours')} "
        f"node-hours ({spread}): {_hours(row, 'hours')} hours on {wording.devices(row)} "
        f"({row.hardware}), or {_hours(row, 'device_hours')} {row.device_kind}-hours."
        f"{doubts.as_sentence(row.doubts)}"
    )


def _hours(row: Any, column: str, end: str = "") -> str:
    """A column's value, or an end of its interval, rounded as in the table."""
    value, low, high = (getattr(row, column + each) for each in ("", "_low", "_high"))
    return wording.supported(value, low, high, "")(getattr(row, column + end))
