"""Results in whole sentences, the same in the report and in the terminal."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from timetrial.analysis.rounding import supported
from timetrial.analysis.speedups import LONGER_IN_ALL
from timetrial.analysis.statistics import geometric_mean
from timetrial.common.messages import counted
from timetrial.publish.contenders import as_contenders
from timetrial.publish.shown import Read, once_each, shown_table
from timetrial.publish.text import doubts, wording
from timetrial.publish.text.allocation import allocation_sentences
from timetrial.publish.text.claims import claim
from timetrial.publish.text.coverage import coverage_sentences
from timetrial.publish.text.sweeps import best_sentences, point_sentences
from timetrial.publish.text.wording import number, quality, ratio, target_name


def headlines(results: str | Path, read: Read | None = None) -> list[str]:
    """The study's main sentences: time to quality, throughput, sweeps, projections and the job."""
    read = read or partial(shown_table, results, whole=True)
    overall = read("overall")
    speedup = read("speedup")
    before = quality_sentences(read("time_to_quality"))
    after = forecast_sentences(read("forecast"))
    swept = [*best_sentences(read("best")), *point_sentences(read("sweep"))]
    if swept and overall.empty:  # each point would otherwise get a sentence of its own
        speedup = speedup[speedup.sweep == ""]
    has_nothing_to_add = overall.empty and (
        before or after or (swept and not speedup.repeats.any())
    )
    main = [] if has_nothing_to_add else answers(overall, speedup)
    covered = coverage_sentences(read("speedup"))
    return [*before, *main, *swept, *covered, *after, *allocation_sentences(read("allocation"))]


def answers(overall: pd.DataFrame, speedup: pd.DataFrame) -> list[str]:
    """One sentence for each target and recipe, fastest first."""
    (overall,) = as_contenders(overall)
    (speedup,) = as_contenders(speedup)
    if speedup.target.nunique() == 1 and speedup.repeats.any():
        return [_alone(row) for row in speedup[speedup.repeats > 0].itertuples()]
    if overall.empty:
        return [_no_answer(speedup)]
    ranked = overall.sort_values("speedup", ascending=False, kind="stable")
    return [_answer(row, speedup) for row in ranked.itertuples()]


def _answer(row: Any, speedup: pd.DataFrame) -> str:
    mine = speedup[(speedup.target == row.target) & (speedup.recipe == row.recipe)]
    if row.workloads == 1:
        closed = mine[~mine.doubts.str.contains("open entry")]
        scope = f"on {closed.workload[(closed.speedup - row.speedup).abs().idxmin()]}"
    else:
        every = len(once_each(mine))
        of_all = f" of {every}" if row.workloads < every else ""
        scope = f"on average over {row.workloads}{of_all} workloads"
    if speedup.recipe.nunique() > 1:
        scope += f" with the {row.recipe} recipe"
    if row.scaling != "strong":
        scope += ", with weak scaling" if row.scaling == "weak" else ", some with weak scaling"
    advice = f" {wording.capitalised(row.advice)}." if row.advice else ""
    text = claim(row, f"{row.target} trains", f"as fast as {row.baseline} {scope}")
    caveats = f"{_differs(row)}{_longer(mine)}{doubts.as_sentence(row.doubts)}"
    return f"{text}{doubts.likeness(row)}.{caveats}{advice}"


def _longer(rows: pd.DataFrame) -> str:
    names = rows.workload[rows.note.str.contains(LONGER_IN_ALL)]
    if names.empty:
        return ""
    return f" On {wording.joined(names)}, its start-up and warm-up outweigh any gain in training."


def _differs(row: Any) -> str:
    if not row.differences:
        return ""
    return f" The recipes differ in {wording.differences(row.differences)}."


def _alone(row: Any) -> str:
    """A workload's speed, in a study that has nothing to compare it with."""
    is_whole = pd.isna(row.samples_per_second)
    column, unit = ("total_seconds", "s") if is_whole else ("samples_per_second", "samples/s")
    spread = counted(row.repeats, "run")
    if row.repeats > 1:
        spread = f"95% interval {wording.mean_interval(row, column)}, {spread}"
    value = number(getattr(row, column))
    speed = f"{'takes' if is_whole else 'trains at'} {value} {unit} on {row.target}"
    return f"{row.workload} {speed} ({spread}).{doubts.as_sentence(row.own_doubts)}"


def _no_answer(speedup: pd.DataFrame) -> str:
    finished = speedup.target[speedup.repeats > 0].unique()
    baseline = speedup.baseline.iloc[0]
    if not len(finished):
        return "There is no speedup yet: no run has finished."
    if baseline not in finished:
        return f"There is no speedup yet: the baseline, {baseline}, has no finished run."
    if speedup.speedup[speedup.target != baseline].notna().any():
        return "There is no average speedup: open entries are left out of it."
    return f"There is no speedup yet: no other target has finished a workload that {baseline} has."


def gain_sentences(gains: pd.DataFrame) -> list[str]:
    sentences = []
    for row in gains[gains.workload == ""].itertuples():
        scope = f"over {counted(row.workloads, 'workload')}"
        if row.comparable == "false":
            scope += " (not like for like)"
        gain = partial(wording.column_with_span, row)
        doubted = doubts.as_sentence(row.doubts)
        if row.target == row.baseline:
            text = (
                f"On {row.target}, {row.recipe} trains {gain('software')} as fast as "
                f"{row.baseline_recipe} {scope}"
            )
            cause = ", from software alone"
        else:
            text = (
                f"{row.target} with {row.recipe} trains {gain('combined')} as fast as "
                f"{row.baseline} with {row.baseline_recipe} {scope}"
            )
            cause = f": {gain('hardware')} from hardware, times {gain('software')} from software"
        ending = cause if row.verdict in ("faster", "slower") else f", which is {row.verdict}"
        mine = gains[(gains.target == row.target) & (gains.recipe == row.recipe)]
        sentences.append(f"{text}{ending}.{_differs(row)}{_longer(mine)}{doubted}")
    return sentences


def quality_sentences(to_quality: pd.DataFrame) -> list[str]:
    sentences = []
    (to_quality,) = as_contenders(to_quality)
    for row in to_quality[to_quality.runs > 0].itertuples():
        name = target_name(row, to_quality.recipe.nunique() > 1)
        goal = f"{quality(row.quality_metric, row.quality_target)} on {row.workload}"
        if pd.isna(row.seconds):
            reached = f"{row.reached} of {counted(row.runs, 'run')}"
            sentences.append(f"{name} to {goal}: no score, with {reached} reaching it.")
        elif pd.isna(row.speedup) or (to_quality.speedup.count() == 1):
            doubted = doubts.as_sentence(row.own_doubts)
            sentences.append(f"{name} reaches {goal} in {number(row.seconds)} s.{doubted}")
        elif row.target != row.baseline:
            text = claim(row, f"{name} reaches {goal}", f"as fast as {row.baseline}")
            if row.verdict in ("faster", "slower"):
                text += (
                    f": {ratio(row, 'from_samples')} from the samples needed, times "
                    f"{ratio(row, 'from_pace')} from the time for each"
                )
            sentences.append(f"{text}{doubts.likeness(row)}.{doubts.as_sentence(row.doubts)}")
    return sentences


def forecast_sentences(forecast: pd.DataFrame) -> list[str]:
    sentences = []
    (forecast,) = as_contenders(forecast)
    known = forecast.dropna(subset="projected_hours")
    for (target, recipe), every in known.groupby(["target", "recipe"], sort=False):
        rows = once_each(every)
        name = f"{target} ({recipe})" if forecast.recipe.nunique() > 1 else target
        text = (
            f"Projected, not measured: {name} needs {number(rows.projected_hours.sum())} hours "
            f"for one run of {'each of ' if len(rows) > 1 else ''}{counted(len(rows), 'workload')}"
        )
        alike = rows[rows.comparable == "true"]
        doubted = list(rows.own_doubts)
        if len(alike) and target != (baseline := rows.baseline.iloc[0]):
            scope = "" if len(alike) == len(rows) else f" on {len(alike)} of them"
            mean = _mean(alike, "projected_speedup", "projected_ci", "×")
            text += f", and trains {mean} as fast as {baseline}{scope}"
            if unsettled := (alike.verdict == "inconclusive").sum():
                text += f" (inconclusive for {counted(unsettled, 'workload')})"
            doubted += list(alike.doubts)
        sentences.append(f"{text}.{doubts.as_sentence(*doubted)}")
    return sentences


def cause_sentences(speedup: pd.DataFrame) -> list[str]:
    several = speedup.recipe.nunique() > 1
    return [
        f"{row.workload} on {target_name(row, several)}: {row.cause}"
        + doubts.as_sentence(row.doubts)
        for row in speedup[speedup.cause != ""].itertuples()
    ]


def worth_sentences(scaling: pd.DataFrame) -> list[str]:
    sentences = []
    known = scaling.dropna(subset="equals")
    for (_, recipe), every in known.groupby(["target", "recipe"], sort=False):
        rows = once_each(every)
        first = rows.iloc[0]
        counts = rows["equals"]
        scope = f"on {first.workload}"
        if len(rows) > 1:
            scope = f"{number(counts.min())} to {number(counts.max())} over {len(rows)} workloads"
        scope += f", with {recipe}" if scaling.recipe.nunique() > 1 else ""
        scope += "" if set(rows.basis) == {"interpolated"} else ", assuming perfect scaling"
        scope += ", weak scaling" if "weak" in set(rows.scaling) else ""
        scope += ", not like for like" if "false" in set(rows.comparable) else ""
        sentences.append(
            f"One {_short(first.hardware)} equals {_mean(rows, 'equals', 'equals', '')} "
            f"{_short(first.reference_hardware)}s ({scope}).{doubts.as_sentence(*rows.doubts)}"
        )
    return sentences


def _mean(rows: pd.DataFrame, column: str, prefix: str, unit: str) -> str:
    """The geometric mean of a column. That of one row has the digits that its table gives it."""
    value = geometric_mean(rows[column])
    low = high = None
    if len(rows) == 1:
        low, high = rows[[f"{prefix}_low", f"{prefix}_high"]].iloc[0]
    return supported(value, low, high, unit)(value)


def _short(gpu: str) -> str:
    return gpu.removeprefix("NVIDIA ")
