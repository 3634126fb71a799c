"""The last lines of a study in the terminal: one table, the headline, and what to do."""

from functools import cache, partial
from typing import Any

import pandas as pd

from timetrial.analysis.run_checks import STATES
from timetrial.common.messages import counted, listed
from timetrial.publish.contenders import is_alone
from timetrial.publish.shown import Read, shown_table
from timetrial.publish.tables import readable
from timetrial.publish.text import doubts, sentences
from timetrial.publish.text.actions import actions_for, worth_saying
from timetrial.publish.text.operators import profile_sentences
from timetrial.publish.text.wording import capitalised
from timetrial.running.terminal import answer, marks_for
from timetrial.study.settings import Study

COLUMNS = (
    "Workload",
    "Target",
    "Recipe",
    "Point",
    "Runs",
    "Steps timed",
    "Reached",
    "Seconds",
    "Samples/s",
    "Tokens/s",
    "Audio s/s",
    "Projected hours",
    "Projected speedup",
    "Speedup",
    "95% interval",
    "Verdict",
)
MOST_ROWS = 10
MOST_HEADLINES = 4
MOST_NAMED = 2


def summary(study: Study) -> str:
    read = cache(partial(_read, study))
    rows, table = _main_table(study, read)
    others = [cell for name in ("speedup", "sweep") for cell in read(name).doubts]
    kinds = doubts.kinds([*rows.doubts, *others])
    table = table.assign(Doubts=marks_for(kinds, [doubts.kinds([each]) for each in rows.doubts]))
    if "status" in rows:
        failures = [STATES.get(each, "") for each in rows.status]
        verdicts = table.get("Verdict", [""] * len(table))
        table["Verdict"] = [a or b for a, b in zip(failures, verdicts, strict=True)]
    table = table[[name for name in (*COLUMNS, "Total (s)", "Doubts") if name in table]]
    headlines = sentences.headlines(study.results, read)
    if study.explain:
        headlines += profile_sentences(read("operators"), read("profiles"))
    headlines = [*_first(headlines), *_failures(read("runs"))]
    actions = [*_to_settle(study, read), *actions_for(kinds)]
    report = f"Report: {study.results / 'report.html'}"
    return answer(table, kinds, headlines, actions, report, MOST_ROWS)


def _read(study: Study, name: str) -> pd.DataFrame:
    """A table without its advice, which is printed apart, and without doubts that none can lift."""
    table = shown_table(study.results, name, whole=True)
    if name == "forecast" and not study.forecast and _read(study, "speedup").repeats.any():
        return table[:0]  # what was measured replaces what was projected
    if "doubts" in table:
        kept = [worth_saying(doubts.kinds([each])) for each in table.doubts]
        table["doubts"] = ["; ".join(each) for each in kept]
    if name in ("overall", "time_to_quality"):  # the doubts that leave it empty are named anyway
        table["comparable"] = table.comparable.replace("", "true")
    return table.assign(advice="") if "advice" in table else table


def _main_table(study: Study, read: Read) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that answer the study's question, and their table."""
    speedup = read("speedup")
    forecast = read("forecast")
    if not forecast.empty:
        return forecast, readable.forecast_table(forecast)
    to_quality = read("time_to_quality")
    if len(to_quality) == len(speedup):
        return to_quality, readable.time_to_quality_table(to_quality)
    sweep = read("sweep")
    if len(sweep) == len(speedup) and (is_alone(speedup) or len(sweep) > MOST_ROWS):
        if len(sweep) > MOST_ROWS and (sweep.best == "true").any():
            sweep = sweep[sweep.best == "true"]
        return sweep, readable.sweep_table(sweep)
    if len(speedup) > MOST_ROWS and not read("overall").empty:
        return read("overall"), readable.averages_table(read("overall"))
    table = readable.speedup_table(speedup)
    has_throughputs = speedup.samples_per_second[speedup.repeats > 0].notna().all()
    return speedup, table.drop(columns="Total (s)", errors="ignore") if has_throughputs else table


def _first(lines: list[str]) -> list[str]:
    if len(lines) <= MOST_HEADLINES + 1:
        return lines
    return [
        *lines[:MOST_HEADLINES],
        f"The report has {len(lines) - MOST_HEADLINES:,} more answers.",
    ]


def _failures(runs: pd.DataFrame) -> list[str]:
    """A sentence on the runs that gave no speed, since the table may not show them."""
    parts = []
    for status, failed in runs[runs.status != "ok"].groupby("status"):
        cells = listed(failed.workload + " on " + failed.target, MOST_NAMED)
        parts.append(f"{STATES[status]} in {counted(len(failed), 'run')} ({cells})")
    return [f"{capitalised('; '.join(parts))}."] if parts else []


def _to_settle(study: Study, read: Read) -> list[str]:
    """What would give a verdict where there is none."""
    rows: list[Any] = [*read("overall").itertuples(), *read("speedup").itertuples()]
    needed = [row.repeats_needed for row in rows if pd.notna(row.repeats_needed)]
    if within_reach := [each for each in needed if each <= study.max_repeats]:
        return [f"Set 'repeats' to {max(within_reach)}, to settle what is inconclusive."]
    if needed:
        return ["To settle what is inconclusive, make the runs longer, or use a quieter machine."]
    if any(row.verdict == "inconclusive" for row in rows):
        return ["Set 'repeats' to 3 or more, for an interval."]
    return []
