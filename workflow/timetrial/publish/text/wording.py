"""Numbers and names as people read them, the same in figures, the report and the terminal."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from timetrial.analysis.rounding import MISSING, number, supported
from timetrial.common.messages import counted, listed
from timetrial.common.shares import percentage
from timetrial.study.command import COMMAND
from timetrial.study.tasks import METRICS, TASKS

MOST_DIFFERENCES = 6


def ratio(row: Any, column: str = "speedup", digits: int = 3) -> str:
    """Format a row's speedup, or another of its ratios to the same place (two digits or more)."""
    write = supported(row.speedup, row.ci_low, row.ci_high, "×", digits)
    return write(getattr(row, column), 1 if column == "speedup" else 2)


def interval(row: Any, digits: int = 3) -> str:
    if pd.isna(row.ci_low):
        return MISSING
    return _span(row.speedup, row.ci_low, row.ci_high, "×", digits)


def with_span(value: Any, low: Any, high: Any, unit: str = "×") -> str:
    text = supported(value, low, high, unit)(value)
    return text if pd.isna(low) else f"{text} ({_span(value, low, high, unit)})"


def column_with_span(row: Any, column: str, prefix: str = "", unit: str = "×") -> str:
    """Format a column with its interval, which is in `<prefix or column>_low` and `_high`."""
    low, high = (getattr(row, f"{prefix or column}_{end}") for end in ("low", "high"))
    return with_span(getattr(row, column), low, high, unit)


def _span(value: float, low: float, high: float, unit: str, digits: int = 3) -> str:
    write = supported(value, low, high, unit, digits)
    return f"{write(low).removesuffix(unit)}–{write(high)}"


def percent(share: Any, decimals: int = 0) -> str:
    """A measured share. One that would round to zero gets two significant digits."""
    if pd.isna(share):
        return MISSING
    if round(100 * share, decimals) == 0:
        return percentage(share, 2)
    return f"{share:.{decimals}%}"


def change(share: Any) -> str:
    return MISSING if pd.isna(share) else f"{share:+z.1%}"


def mean_interval(row: Any, column: str) -> str:
    """The interval of a throughput or a time, with the digits that `number` gives its mean."""
    low, high = (getattr(row, f"{column}_{end}") for end in ("low", "high"))
    return MISSING if pd.isna(low) else f"{number(low)}–{number(high)}"


def whole(count: Any) -> str:
    return MISSING if pd.isna(count) else f"{count:,.0f}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def job_size(row: Any) -> str:
    """The job of a row of allocation.csv, such as `12 runs of 90 epochs`."""
    unit = row.job_unit.removesuffix("s") if row.job_length == 1 else row.job_unit
    length = f"{row.job_length:,.15g} {unit}"
    return length if row.job_runs == 1 else f"{row.job_runs:,} runs of {length}"


def devices(row: Any) -> str:
    return MISSING if pd.isna(row.devices) else counted(row.devices, row.device_kind)


def quality(metric: str, value: Any) -> str:
    return MISSING if pd.isna(value) else f"{metric_name(metric)} {score(metric, value)}"


def score(metric: str, value: float) -> str:
    return f"{value:.3f}" if METRICS[metric].is_fraction else number(value)


def metric_name(metric: str) -> str:
    return METRICS[metric].label


def task_name(task: str) -> str:
    return {COMMAND: "Commands", "": "All workloads"}.get(task) or TASKS[task].label


def labels(row: Any) -> list[str]:
    """The warnings that must appear wherever this row does: open entry, and weak scaling."""
    marks = {"open": getattr(row, "division", "") == "open"}
    marks["weak scaling"] = getattr(row, "scaling", "") in ("weak", "mixed")
    return [label for label, applies in marks.items() if applies]


def differences(text: str) -> str:
    """Shorten a cell of a `differences` column."""
    return listed(text.split("; "), MOST_DIFFERENCES)


def weak_scaling(rows: pd.DataFrame) -> list[str]:
    return ["weak scaling"] if {"weak", "mixed"} & set(rows.scaling) else []


def target_name(row: Any, recipe: bool = False) -> str:
    added = [*([row.recipe] if recipe else []), *labels(row)]
    return f"{row.target} ({', '.join(added)})" if added else row.target


def value_range(values: Iterable[Any], write: Callable[[Any], str] = "{:,}".format) -> str:
    """The least and the greatest value, such as `3 to 5`, or the only one."""
    ends = sorted(set(values))
    return " to ".join(map(write, dict.fromkeys([*ends[:1], *ends[-1:]])))


def joined(texts: Iterable[str], word: str = "and") -> str:
    """The different texts as a list in a sentence."""
    *others, last = dict.fromkeys(texts)
    return f"{', '.join(others)} {word} {last}" if others else last
