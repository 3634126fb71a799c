"""A sweep's results in sentences: each target's best point, and best against best."""

from typing import Any

import pandas as pd

from timetrial.common.messages import listed
from timetrial.common.shares import percentage
from timetrial.publish.contenders import as_contenders
from timetrial.publish.text import doubts, wording
from timetrial.publish.text.claims import claim

MOST_NAMED = 4


def point_sentences(sweep: pd.DataFrame) -> list[str]:
    """For each sweep and target: its best point, where it levels off, and where memory ran out."""
    sentences = []
    for (workload, target, recipe), rows in sweep.groupby(
        ["workload", "target", "recipe"], sort=False
    ):
        where = f"{workload} on {target}" + (f" ({recipe})" if sweep.recipe.nunique() > 1 else "")
        parts = [_fastest(row) for row in rows[rows.best == "true"].itertuples()]
        parts += _levelling(rows)
        too_large = rows.point[rows.status == "oom"]
        if len(too_large):
            parts.append(f"It runs out of memory at {listed(too_large, MOST_NAMED)}.")
        if parts:
            sentences.append(f"{where}: {' '.join(parts)}{doubts.as_sentence(*rows.doubts)}")
    return sentences


def _fastest(row: Any) -> str:
    text = f"{row.point} is the fastest point, at {wording.number(row.throughput)} {row.unit}/s"
    if row.point == row.baseline_point or pd.isna(row.speedup):
        return f"{text}."
    if row.verdict == "faster":
        gain = f"{wording.ratio(row)} as fast as {row.baseline_point}"
        return f"{text}, {gain} (95% interval {wording.interval(row)})."
    if row.verdict == "equivalent":
        return f"{text}, but equivalent to {row.baseline_point} within {percentage(row.margin)}."
    return f"{text}, but the runs cannot tell it from {row.baseline_point}."


def _levelling(rows: pd.DataFrame) -> list[str]:
    knees = rows[rows.levels_off != ""]
    if knees.empty:
        finished = rows[rows.best != ""]
        is_one_line = len(finished) > 1 and not finished.series.any()
        values = pd.to_numeric(finished.value, errors="coerce")
        is_numeric = values.notna().all() and not (finished.key == "revision").any()
        if is_one_line and is_numeric and finished.best[values.idxmax()] == "true":
            return ["It has not levelled off by the largest value that ran."]
        return []
    margin = percentage(knees.margin.iloc[0])
    places = listed((f"({each})" if "," in each else each for each in knees.point), MOST_NAMED)
    if (knees.levels_off == "surely").all():
        return [f"It levels off at {places}: no larger value gains over {margin}."]
    return [
        f"It seems to level off at {places}, but the runs cannot rule out a gain over {margin}."
    ]


def best_sentences(best: pd.DataFrame) -> list[str]:
    sentences = []
    (best,) = as_contenders(best)
    for row in best.itertuples():
        name = f"{row.target} ({row.recipe})" if best.recipe.nunique() > 1 else row.target
        before = f"{name} at {row.point} trains {row.workload}"
        after = f"as fast as {row.baseline} at {row.baseline_point}"
        if row.unit == "tokens":
            after += ", in tokens"
        others = "; ".join(kind for kind in doubts.kinds([row.doubts]) if kind != "open entry")
        text = claim(row, before, after)
        sentences.append(f"Best against best (open). {text}.{doubts.as_sentence(others)}")
    return sentences
