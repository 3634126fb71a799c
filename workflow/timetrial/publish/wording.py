"""Results in words, the same in the report and in the terminal."""

import math
from typing import Any

import pandas as pd

from timetrial.study.words import counted

METRICS = {"top1": "top-1", "map": "mAP", "miou": "mIoU"}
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


def _span(low: float, high: float) -> str:
    return f"{times(low).removesuffix('×')}–{times(high)}"


def answers(overall: pd.DataFrame, speedup: pd.DataFrame) -> list[str]:
    """One sentence for each target and recipe, fastest first."""
    if overall.empty:
        return [_no_answer(speedup)]
    ranked = overall.sort_values("speedup", ascending=False, kind="stable")
    return [_answer(row, speedup) for row in ranked.itertuples()]


def _answer(row: Any, speedup: pd.DataFrame) -> str:
    mine = speedup[(speedup.target == row.target) & (speedup.recipe == row.recipe)]
    if row.workloads == 1:
        scope = f"on {mine.workload[mine.speedup.notna()].iloc[0]}"
    else:
        of_all = f" of {len(mine)}" if row.workloads < len(mine) else ""
        scope = f"on average over {row.workloads}{of_all} workloads"
    if speedup.recipe.nunique() > 1:
        scope += f" with the {row.recipe} recipe"
    if pd.isna(row.ci_low):
        certainty = "too few runs for an interval"
    else:
        certainty = f"95% interval {interval(row)}"
        if row.ci_low <= 1 <= row.ci_high:
            certainty += ", so no measurable difference"
    caveat = ", but the runs were not like for like" if row.comparable == "false" else ""
    return (
        f"{row.target} trains {times(row.speedup)} as fast as {row.baseline} {scope} "
        f"({certainty}){caveat}."
    )


def _no_answer(speedup: pd.DataFrame) -> str:
    finished, baseline = speedup.target[speedup.repeats > 0].unique(), speedup.baseline.iloc[0]
    if not len(finished):
        return "There is no speedup yet: no run has finished."
    if baseline not in finished:
        return f"There is no speedup yet: the baseline, {baseline}, has no finished run."
    return f"There is no speedup yet: no other target has finished a workload that {baseline} has."


def gain_sentences(gains: pd.DataFrame) -> list[str]:
    sentences = []
    for row in gains[gains.workload == ""].itertuples():
        scope = f"over {counted(row.workloads, 'workload')}"
        if row.comparable == "false":
            scope += " (not like for like)"
        if row.target == row.baseline:
            sentences.append(
                f"On {row.target}, {row.recipe} trains {_gain(row, 'software')} as fast as "
                f"{row.baseline_recipe} {scope}, from software alone."
            )
        else:
            sentences.append(
                f"{row.target} with {row.recipe} trains {_gain(row, 'combined')} as fast as "
                f"{row.baseline} with {row.baseline_recipe} {scope}: {_gain(row, 'hardware')} from "
                f"hardware, times {_gain(row, 'software')} from software."
            )
    return sentences


def gains_table(gains: pd.DataFrame) -> pd.DataFrame:
    each = gains[gains.workload != ""]
    order = {name: place for place, name in enumerate(each.workload.unique())}
    return pd.DataFrame(
        {
            "Workload": row.workload,
            "Target": row.target,
            "Recipe": row.recipe,
            "Hardware gain": MISSING if row.target == row.baseline else _gain(row, "hardware"),
            "Software gain": _gain(row, "software"),
            "Both": _gain(row, "combined"),
            "": "not like for like" if row.comparable == "false" else "",
        }
        for row in sorted(each.itertuples(), key=lambda row: order[row.workload])
    )


def _gain(row: Any, step: str) -> str:
    value, low, high = (getattr(row, step + end) for end in ("", "_low", "_high"))
    return times(value) if pd.isna(low) else f"{times(value)} ({_span(low, high)})"


def speedup_table(speedup: pd.DataFrame) -> pd.DataFrame:
    """The speedup table as people read it. Columns that say nothing are left out."""
    rows = list(speedup.itertuples())
    table = pd.DataFrame(
        {
            "Workload": speedup.workload,
            "Target": speedup.target,
            "Recipe": speedup.recipe,
            "Runs": speedup.repeats.map(str),
            "Samples/s": speedup.samples_per_second.map(number),
            "Speedup": ["baseline" if r.target == r.baseline else times(r.speedup) for r in rows],
            "95% interval": [interval(row) for row in rows],
            "Total (s)": speedup.total_seconds.map(number),
            "Total speedup": [
                MISSING if row.target == row.baseline else times(row.speedup_total) for row in rows
            ],
            "Quality": [_quality(row) for row in rows],
            "Note": speedup.note,
        }
    )
    silent = {"Recipe": speedup.recipe.nunique() == 1, "Note": (speedup.note == "").all()}
    return table.drop(columns=[name for name, drop in silent.items() if drop])


def _quality(row: Any) -> str:
    if pd.isna(row.quality):
        return MISSING
    return f"{METRICS.get(row.quality_metric, row.quality_metric)} {row.quality:.3f}"
