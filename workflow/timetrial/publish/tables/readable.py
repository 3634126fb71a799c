"""Format the tables as text for people to read, leaving out the columns that are empty."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from timetrial.analysis.breakdown import AFTER, BEFORE
from timetrial.common.shares import percentage
from timetrial.publish.contenders import (
    as_contenders,
    between_recipes,
    is_alone,
    is_baseline,
    mean_rows,
    with_references,
)
from timetrial.publish.shown import once_each
from timetrial.publish.text import wording
from timetrial.publish.text.wording import MISSING, interval, number, ratio, whole, with_span

Columns = Mapping[str, Callable[[Any], str]]

TEXT_COLUMNS = {
    "Workload",
    "Target",
    "Recipe",
    "Group",
    "Quality",
    "Goal",
    "Against",
    "Energy of",
    "Precision",
    "PyTorch",
    "Dataset",
    "Sample",
    "Length",
    "Source",
    "Measured as",
    "Round",
    "System",
    "Benchmark",
    "Division",
    "Figure",
    "Reproduced",
    "Record",
    "Status",
    "Purpose",
    "Verdict",
    "Side",
    "Commit",
    "Point",
    "Baseline's point",
    "Best",
    "Job",
}
PROSE_COLUMNS = {"Note", "Model", "Command", "Hardware"}


def is_numeric(column: str) -> bool:
    return column not in TEXT_COLUMNS | PROSE_COLUMNS


def has_intervals(table: pd.DataFrame) -> bool:
    """Whether a formatted table shows any interval."""
    columns = (table[column] for column in table if is_numeric(column))
    return any(re.search(r"\d–\d", str(cell)) for cells in columns for cell in cells)


def text_table(frame: pd.DataFrame, columns: Columns, keep: tuple[str, ...] = ()) -> pd.DataFrame:
    rows = list(frame.itertuples())
    cells = {name: [write(row) for row in rows] for name, write in columns.items()}
    filled = {
        name: each for name, each in cells.items() if name in keep or set(each) - {MISSING, ""}
    }
    table = pd.DataFrame(filled)
    table.attrs["cells"] = list(frame.get("cell", []))  # the report links rows to records by these
    return table


def _by_cell(frame: pd.DataFrame, columns: Columns, keep: tuple[str, ...] = ()) -> pd.DataFrame:
    several = frame.recipe.nunique() > 1
    names: Columns = {
        "Workload": lambda row: row.workload,
        "Target": wording.target_name,
        "Recipe": lambda row: row.recipe if several else "",
    }
    return text_table(frame, {**names, **columns}, keep)


def _unless_baseline(write: Callable[[Any], str], text: str = MISSING) -> Callable[[Any], str]:
    return lambda row: text if is_baseline(row) else write(row)


def _speedup(frame: pd.DataFrame, write: Callable[[Any], str]) -> Callable[[Any], str]:
    return _unless_baseline(write, "" if is_alone(frame) else "baseline")


def _spanned(column: str, prefix: str = "", unit: str = "×") -> Callable[[Any], str]:
    return lambda row: wording.column_with_span(row, column, prefix, unit)


def _note(row: Any, *first: str) -> str:
    unlike = "not like for like" if getattr(row, "comparable", "") == "false" else ""
    differences = wording.differences(getattr(row, "differences", ""))
    return "; ".join(filter(None, [*first, differences, unlike, row.note]))


def speedup_table(speedup: pd.DataFrame) -> pd.DataFrame:
    """With one target and recipe, the intervals are those of the throughputs or the times."""

    def own_interval(column: str) -> Callable[[Any], str]:
        return lambda row: wording.mean_interval(row, column) if alone else MISSING

    alone = is_alone(speedup)
    columns: Columns = {
        "Runs": lambda row: whole(row.repeats),
        "Samples/s": lambda row: number(row.samples_per_second),
        "Samples/s, 95% interval": own_interval("samples_per_second"),
        "Tokens/s": lambda row: number(row.tokens_per_second),
        "Audio s/s": lambda row: number(row.audio_seconds_per_second),
        "Padding": lambda row: wording.percent(row.padding_share),
        "Speedup": _speedup(speedup, ratio),
        "95% interval": interval,
        "Verdict": lambda row: row.verdict,
        "GPU busy": lambda row: wording.percent(row.device_busy),
        "In kernel time": _unless_baseline(lambda row: ratio(row, "speedup_kernels")),
        "Total (s)": lambda row: number(row.total_seconds),
        "Total, 95% interval": own_interval("total_seconds"),
        "Total speedup": _unless_baseline(lambda row: ratio(row, "speedup_total")),
        "Quality": lambda row: wording.quality(row.quality_metric, row.quality),
        "Note": _note,
    }
    return _by_cell(speedup, columns)


def narrow_speedup_table(speedup: pd.DataFrame, overall: pd.DataFrame) -> pd.DataFrame:
    """The speedups and their means, for one column of a paper. A verdict becomes a note."""

    workloads = len(once_each(speedup.drop_duplicates("workload")))

    def note(row: Any) -> str:
        is_partial = pd.notna(row.workloads) and row.workloads != workloads
        scope = f"over {row.workloads} workloads" if is_partial else ""
        verdict = row.verdict if row.verdict in ("inconclusive", "equivalent") else ""
        return _note(row, verdict, scope)

    means = mean_rows(speedup, overall).dropna(subset="workloads")
    (rows,) = as_contenders(pd.concat([speedup, means[means.workloads > 1]]))
    columns: Columns = {"Speedup": _spanned("speedup", "ci"), "Note": note}
    return _by_cell(rows[rows.target != rows.baseline], columns)


def gains_table(gains: pd.DataFrame) -> pd.DataFrame:
    def on_others(write: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda row: MISSING if row.target == row.baseline else write(row)

    each = gains[gains.workload != ""]
    order = {name: place for place, name in enumerate(each.workload.unique())}
    columns: Columns = {
        "Recipe": lambda row: row.recipe,
        "Samples/s: baseline": lambda row: number(row.baseline_samples_per_second),
        "Samples/s: target": on_others(lambda row: number(row.plain_samples_per_second)),
        "Samples/s: with recipe": lambda row: number(row.samples_per_second),
        "Hardware gain": on_others(_spanned("hardware")),
        "Software gain": _spanned("software"),
        "Both": _spanned("combined"),
        "Note": _note,
    }
    ordered = each.sort_values("workload", key=lambda names: names.map(order), kind="stable")
    return _by_cell(ordered, columns)


def _group(row: Any) -> str:
    if not hasattr(row, "group"):
        return ""
    return wording.task_name(row.group) if row.by == "task" else f"{row.group}s"


def averages_table(groups: pd.DataFrame) -> pd.DataFrame:
    """Format overall.csv or groups.csv."""
    several = groups.recipe.nunique() > 1
    columns: Columns = {
        "Group": _group,
        "Target": lambda row: wording.target_name(row, several or between_recipes(row)),
        "Workloads": lambda row: whole(row.workloads),
        "Samples/s": lambda row: number(row.samples_per_second),
        "Baseline's": lambda row: number(row.baseline_samples_per_second),
        "Speedup": ratio,
        "95% interval": interval,
        "Verdict": lambda row: row.verdict,
        "Note": _note,
    }
    return text_table(groups, columns)


def _peak(row: Any) -> str:
    peak = number(row.peak_flops_per_second / 1e12)
    return f"{peak} in {row.peak_precision}" if row.peak_precision else peak


def efficiency_table(efficiency: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Samples/s": lambda row: number(row.samples_per_second),
        "Compute alone": lambda row: number(row.compute_samples_per_second),
        "Input alone": lambda row: number(row.input_samples_per_second),
        "Forward GFLOPs": lambda row: number(row.forward_flops_per_sample / 1e9),
        "TFLOP/s": lambda row: number(row.flops_per_second / 1e12),
        "Peak TFLOP/s": _peak,
        "Utilisation": lambda row: wording.percent(row.utilisation),
        "GPU GiB": lambda row: number(row.peak_device_gib),
        "GPU GiB, predicted": lambda row: number(row.predicted_device_gib),
        "Host GiB": lambda row: number(row.peak_host_gib),
        "Host GiB, predicted": lambda row: number(row.predicted_host_gib),
        "Energy (Wh)": lambda row: number(row.joules / 3600),
        "Energy of": lambda row: row.energy_scope,
        "To the GPU (GB/s)": lambda row: number(row.host_to_device_bytes_per_second / 1e9),
        "Largest batch": lambda row: whole(row.largest_batch),
        "Note": _note,
    }
    return _by_cell(efficiency, columns)


def overheads_table(breakdown: pd.DataFrame) -> pd.DataFrame:
    """The seconds that an average run spends outside its training steps."""
    seconds = {(row.cell, row.phase): row.seconds for row in breakdown.itertuples()}

    def of(phase: str) -> Callable[[Any], str]:
        return lambda row: number(seconds.get((row.cell, phase)) or None)

    phases = (*BEFORE.values(), *AFTER.values())
    columns = {f"{wording.capitalised(phase)} (s)": of(phase) for phase in phases}
    return _by_cell(breakdown[breakdown.phase == phases[0]], columns)


def sweep_table(sweep: pd.DataFrame) -> pd.DataFrame:
    def speedup(row: Any) -> str:
        is_first = row.point == row.baseline_point and row.repeats
        return "first point" if is_first else _spanned("speedup", "ci")(row)

    columns: Columns = {
        "Point": lambda row: row.point,
        "Runs": lambda row: whole(row.repeats),
        "Samples/s": lambda row: number(row.samples_per_second),
        "Tokens/s": lambda row: number(row.tokens_per_second),
        "Speedup": speedup,
        "Verdict": lambda row: row.verdict,
        "Best": lambda row: "best" if row.best == "true" else "",
        "GPU GiB": lambda row: number(row.peak_device_gib),
        "Host GiB": lambda row: number(row.peak_host_gib),
        "Note": lambda row: _note(row, "compared in tokens" if row.unit == "tokens" else ""),
    }
    return _by_cell(sweep, columns)


def best_table(best: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Point": lambda row: row.point,
        "Throughput": lambda row: f"{number(row.throughput)} {row.unit}/s",
        "Baseline's point": lambda row: row.baseline_point,
        "Its throughput": lambda row: f"{number(row.baseline_throughput)} {row.unit}/s",
        "Speedup": _spanned("speedup", "ci"),
        "Verdict": lambda row: row.verdict,
        "Note": lambda row: row.note,
    }
    table = _by_cell(best, columns)
    table.attrs["cells"] = []  # a row rests on the records of all points
    return table


def allocation_table(allocation: pd.DataFrame) -> pd.DataFrame:
    kinds = set(allocation.device_kind) - {""}
    kind = wording.capitalised(kinds.pop()) if len(kinds) == 1 else "Device"
    columns: Columns = {
        "Job": wording.job_size,
        "Devices": wording.devices,
        "Samples/s": lambda row: number(row.samples_per_second),
        "Hours": _spanned("hours", unit=""),
        f"{kind}-hours": _spanned("device_hours", unit=""),
        "Node-hours": _spanned("node_hours", unit=""),
        "Cost": lambda row: number(row.cost),
        "Note": _note,
    }
    return _by_cell(allocation, columns)


def scaling_table(scaling: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Devices": wording.devices,
        "Global batch": lambda row: whole(row.global_batch),
        "Samples/s": lambda row: number(row.samples_per_second),
        "Against": lambda row: row.reference,
        "Its samples/s": lambda row: number(row.reference_samples_per_second),
        "Speedup": lambda row: "1×" if row.target == row.reference else ratio(row),
        "Efficiency": _spanned("efficiency", unit="%"),
        "Equals": _spanned("equals", unit=""),
        "Note": lambda row: _note(row, row.basis),
    }
    return _by_cell(with_references(scaling), columns)


def cost_table(cost: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Price an hour": lambda row: number(row.price_per_hour),
        "Hours": lambda row: number(row.hours),
        "Cost": lambda row: number(row.cost),
        "Over baseline": lambda row: with_span(row.cost_ratio, None, None),
        "Break-even price": _spanned("break_even_price", "break_even", unit=""),
        "Note": _note,
    }
    return _by_cell(cost, columns)


def forecast_table(forecast: pd.DataFrame) -> pd.DataFrame:
    speedup = _spanned("projected_speedup", "projected_ci")
    columns: Columns = {
        "Runs": lambda row: whole(row.repeats),
        "Steps timed": lambda row: MISSING if pd.isna(row.share) else percentage(row.share),
        "Projected samples/s": lambda row: number(row.projected_samples_per_second),
        "Projected hours": lambda row: number(row.projected_hours),
        "Projected cost": lambda row: number(row.projected_cost),
        "Projected speedup": _speedup(forecast, speedup),
        "Verdict": lambda row: row.verdict,
        "Error in hours": lambda row: wording.change(row.error),
        "Note": _note,
    }
    return _by_cell(forecast, columns)


def time_to_quality_table(to_quality: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Goal": lambda row: wording.quality(row.quality_metric, row.quality_target),
        "Reached": lambda row: f"{row.reached} of {row.runs}",
        "Seconds": lambda row: number(row.seconds),
        "Samples": lambda row: whole(row.samples),
        "Speedup": _speedup(to_quality, _spanned("speedup", "ci")),
        "Verdict": lambda row: row.verdict,
        "From samples": _unless_baseline(lambda row: ratio(row, "from_samples")),
        "From pace": _unless_baseline(lambda row: ratio(row, "from_pace")),
        "Note": _note,
    }
    return _by_cell(to_quality, columns, keep=("Seconds",))


def comparison_table(comparison: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Source": lambda row: row.source,
        "Published minutes": lambda row: number(row.published_minutes),
        "Measured minutes": lambda row: number(row.measured_minutes),
        "Measured as": lambda row: row.measured_as,
        "Difference": lambda row: wording.change(row.difference),
        "Note": _note,
    }
    return _by_cell(comparison, columns, keep=("Measured minutes",))
