"""`timetrial explain`: where a step of one trace takes longer than a step of another."""

from pathlib import Path

import pandas as pd

from timetrial.analysis.differences import Step, difference_rows, is_unexplained, trace_doubts
from timetrial.analysis.doubts import Doubt, both_sides, doubt_columns
from timetrial.analysis.tables import as_csv, frame_of
from timetrial.common.errors import InputError
from timetrial.common.files import require_output, write_output
from timetrial.common.messages import shortened
from timetrial.publish.text.operators import difference_sentences, unit_for
from timetrial.running.terminal import aligned
from timetrial.traces import kinds
from timetrial.traces.profile import profile_of
from timetrial.traces.reading import check_trace

MOST_ROWS = 12
LONGEST_NAME = 70
OF_A_STUDY = ["workload", "recipe", "baseline_workload", "baseline_recipe"]
OF_TIMED_RUNS = ["scale", "overhead", "baseline_overhead"]
ONE_TRACE = (
    "one trace on each side has the profiler's overhead in it, and cannot show that a difference "
    "is more than noise. `timetrial compare --explain` can"
)


def explain(old: Path, new: Path, csv: Path | None) -> None:
    if csv:
        require_output(csv)
    for path in (old, new):
        check_trace(path)
    base, step = _step(old), _step(new)
    old_name, new_name = (old.name, new.name) if old.name != new.name else (str(old), str(new))
    rows = difference_rows(step, base)
    doubts = both_sides(
        list(trace_doubts(step.profile)), list(trace_doubts(base.profile)), old_name
    )
    if is_unexplained(rows) and step.seconds != base.seconds:
        note = "much of the difference is in kernels that overlap, or that fall outside the steps"
        doubts.append(Doubt("large rest", note))
    if (step.device_busy is None) != (base.device_busy is None):
        note = "only one trace has kernels, so the device's time is set against the host's"
        doubts.append(Doubt("different devices", note))
    shared = {"target": new_name, "baseline": old_name, "scale": 1} | doubt_columns(
        doubts, [], False
    )
    table = frame_of("operators", (row | shared for row in rows))
    if csv:
        write_output(csv, as_csv(table.drop(columns=[*OF_A_STUDY, *OF_TIMED_RUNS])))

    print(f"Old: {old_name}\nNew: {new_name}\n")
    print(_by_kind(table, step, base), _by_operator(table), sep="\n\n", end="\n\n")
    print(*difference_sentences(table, new_name, old_name), sep="\n")
    print(*(f"Note: {note}." for note in [*(doubt.note for doubt in doubts), ONE_TRACE]), sep="\n")


def _step(path: Path) -> Step:
    profile = profile_of(path)
    if not profile.seconds:
        raise InputError(f"{path}: no time passes in its steps. Record it again.")
    return Step(profile, profile.seconds)


def _by_kind(table: pd.DataFrame, step: Step, base: Step) -> str:
    times = ["baseline_seconds_per_step", "seconds_per_step"]
    sums = table.groupby("kind")[[*times, "difference"]].sum()
    sums = sums.sort_values("difference", key=abs, ascending=False)
    rows = [(kind, *values) for kind, *values in sums[times].itertuples()]
    rows.sort(key=lambda row: row[0] == kinds.REST)
    rows.append(("a step", base.seconds, step.seconds))
    if base.profile.device_seconds and step.profile.device_seconds:
        rows.append(("device time", base.profile.device_seconds, step.profile.device_seconds))
    return _table("Kind", rows, table)


def _by_operator(table: pd.DataFrame) -> str:
    largest = table.sort_values("difference", key=abs, ascending=False).head(MOST_ROWS)
    rows = [
        (shortened(row.operator, LONGEST_NAME), row.baseline_seconds_per_step, row.seconds_per_step)
        for row in largest.itertuples()
    ]
    return _table("Operator", rows, table)


def _table(title: str, rows: list[tuple[str, float, float]], table: pd.DataFrame) -> str:
    unit, factor = unit_for(table.step_seconds.iloc[0] / 100)
    digits = 0 if unit == "µs" else 1
    cells = []
    for name, old, new in rows:
        times = (f"{seconds * factor:z,.{digits}f}" for seconds in (old, new))
        cells.append([name, *times, f"{(new - old) * factor:+z,.{digits}f}"])
    return aligned([title, f"Old ({unit})", f"New ({unit})", "Difference"], cells)
