"""Numbers and names as people read them, the same in figures, the report and the terminal."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from timetrial.study.catalog import is_fraction

METRICS = {"top1": "top-1", "map": "mAP", "miou": "mIoU", "masked_accuracy": "masked accuracy"}
TASKS = {"masked-lm": "Masked LM", "causal-lm": "Causal LM"}
MISSING = "–"


def number(value: Any) -> str:
    """Three significant digits, and never an exponent."""
    if pd.isna(value):
        return MISSING
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded)))) if rounded else 0
    return f"{value:,.{decimals}f}"


def times(ratio: Any) -> str:
    if pd.isna(ratio):
        return MISSING
    return f"{ratio:.2f}×" if 0.1 <= ratio < 9.995 else f"{number(ratio)}×"


def interval(row: Any) -> str:
    return MISSING if pd.isna(row.ci_low) else _span(row.ci_low, row.ci_high)


def _span(low: float, high: float, write: Callable[[Any], str] = times) -> str:
    return f"{write(low).rstrip('×%')}–{write(high)}"


def with_span(value: Any, low: Any, high: Any, write: Callable[[Any], str] = times) -> str:
    return write(value) if pd.isna(low) else f"{write(value)} ({_span(low, high, write)})"


def percent(share: Any) -> str:
    return MISSING if pd.isna(share) else f"{share:.0%}"


def change(share: Any) -> str:
    return MISSING if pd.isna(share) else f"{share:+.1%}"


def whole(count: Any) -> str:
    return MISSING if pd.isna(count) else f"{count:,.0f}"


def quality(metric: str, value: Any) -> str:
    if pd.isna(value):
        return MISSING
    return f"{metric_name(metric)} {f'{value:.3f}' if is_fraction(metric) else number(value)}"


def metric_name(metric: str) -> str:
    return METRICS.get(metric, metric)


def task_name(task: str) -> str:
    return TASKS.get(task, task.capitalize())


def labels(row: Any) -> list[str]:
    """What must never be left unsaid about a row."""
    marks = {"open": getattr(row, "division", "") == "open"}
    marks["weak scaling"] = getattr(row, "scaling", "") in ("weak", "mixed")
    return [label for label, applies in marks.items() if applies]


def target_name(row: Any, recipe: bool = False) -> str:
    added = [*([row.recipe] if recipe else []), *labels(row)]
    return f"{row.target} ({', '.join(added)})" if added else row.target
