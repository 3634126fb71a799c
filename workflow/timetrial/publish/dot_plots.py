"""Speedup, throughput and total time: a row for each workload, with a marker for each target."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Transform, offset_copy

from timetrial.common.messages import shortened
from timetrial.publish.contenders import as_contenders
from timetrial.publish.rows import BAND, MARKS, Line, Rows, mark_of
from timetrial.publish.style import COLUMN, GREY, PAGE, SMALL
from timetrial.publish.text import doubts
from timetrial.publish.text.wording import differences, number, ratio

RUNS_BELOW = 0.3  # single runs are drawn this far below their mean, as a share of a line
WIDEST_INTERVAL = 4  # two noisy runs can give an interval that would flatten every other row
MARK_POINTS = 9  # across, for each mark in the margin


def speedup_figure(speedup: pd.DataFrame, runs: pd.DataFrame, width: float = PAGE) -> Figure:
    caption = "Markers: geometric mean. Bars: 95% interval. Dots: single runs."
    return _ratio_figure(speedup, runs, width, "Training speed", caption)


def forecast_figure(forecast: pd.DataFrame, runs: pd.DataFrame, width: float = PAGE) -> Figure:
    ratios = forecast.rename(columns=lambda name: name.removeprefix("projected_"))
    caption = "Projected from the first steps, not measured. Bars: 95% interval of those steps."
    figure = _ratio_figure(ratios, runs[:0], width, "Projected training speed", caption)
    for line in figure.axes[0].lines:
        line.set_markerfacecolor("white")
    return figure


def _ratio_figure(
    speedup: pd.DataFrame, runs: pd.DataFrame, width: float, title: str, caption: str
) -> Figure:
    speedup, runs = as_contenders(speedup, runs)
    for row in speedup.drop_duplicates("target", keep="last").itertuples():
        caption += (
            f"\n{row.target}: {differences(row.differences)}"
            if getattr(row, "differences", "")
            else ""
        )
    title += f" relative to {shortened(speedup.baseline.iloc[0], 40)} (log scale)"
    used = {mark_of(row, pd.notna(row.speedup)) for row in speedup.itertuples()}
    caption += doubts.ratio_key(speedup.dropna(subset="speedup"))
    rows = Rows(speedup, runs, width, f"{title}\n{caption}", used)
    figure = rows.figure()
    rows.decorate(axes := figure.subplots())
    axes.axvline(1, color="black", linewidth=0.8)
    shown = [1.0]
    for line in rows.lines:
        row = line.row
        if pd.isna(row.speedup):
            _explain_gap(axes, rows, line, mark_of(row, False))
            continue
        to_mean = line.runs.samples_per_second / row.samples_per_second
        if pd.isna(row.samples_per_second) and len(line.runs):  # a command that was timed whole
            to_mean = row.total_seconds / line.runs.total_seconds
        ratios = to_mean * row.speedup
        shown += [row.speedup, *ratios, *_worth_showing(row)]
        text = "" if row.target == row.baseline else ratio(row)
        _mark(axes, rows, line, row.speedup, ratios, f"{text} {doubts.ratio_mark(row)}".strip())
    _marks_in_margin(axes, rows, lambda line: mark_of(line.row, pd.notna(line.row.speedup)))
    _log_axis(axes, shown, lambda value: f"{value:g}×", 4 if width <= COLUMN else 9)
    for line in rows.lines:
        _interval(axes, rows, line)
    return figure


def throughput_figure(speedup: pd.DataFrame, runs: pd.DataFrame, width: float = PAGE) -> Figure:
    def mark(row: Any) -> str:
        if row.repeats and row.division != "open":
            return doubts.DOUBTED * bool(row.own_doubts)
        return mark_of(row, row.repeats > 0)

    speedup, runs = as_contenders(speedup, runs)
    caption = "Log scales. Throughput counts training alone. Markers: geometric mean."
    caption += doubts.key(speedup.own_doubts)
    rows = Rows(speedup, runs, width, caption, set(map(mark, speedup.itertuples())))
    figure = rows.figure()
    panels = {"samples_per_second": "Samples a second", "total_seconds": "Whole job (s)"}
    both = figure.subplots(1, 2)
    for axes, (column, title) in zip(both, panels.items(), strict=True):
        rows.decorate(axes)
        for line in rows.lines:
            if line.runs.empty:
                _explain_gap(axes, rows, line, mark(line.row))
            else:
                mean = getattr(line.row, column)
                _mark(
                    axes,
                    rows,
                    line,
                    mean,
                    line.runs[column],
                    number(mean) + f" {doubts.DOUBTED}" * bool(line.row.own_doubts),
                )
        shown = [value for line in rows.lines for value in line.runs[column].dropna()]
        _log_axis(axes, shown or [1.0], _brief, 2 if width <= COLUMN else 5)
        axes.set_xlabel(title)
    _marks_in_margin(both[1], rows, lambda line: mark(line.row))
    both[1].tick_params(labelleft=False)
    return figure


def _brief(value: float) -> str:
    return f"{value / 1000:,.10g}k" if value >= 10_000 else f"{value:,.10g}"


def _mark(axes: Axes, rows: Rows, line: Line, mean: float, runs: pd.Series, text: str) -> None:
    colour, marker, _ = line.look
    axes.plot(mean, line.y, marker, color=colour, markersize=3 if rows.is_shared else 4, mew=0.6)
    if not rows.is_shared:
        axes.plot(runs, [line.y + RUNS_BELOW] * len(runs), ".", color=colour, ms=2.5, mew=0)
        text += " (open)" if line.row.division == "open" else ""
        axes.text(1.02, line.y, text, transform=axes.get_yaxis_transform(), va="center_baseline")


def _worth_showing(row: Any) -> list[float]:
    """The part of an interval for which the axis makes room."""
    if pd.isna(row.ci_low):
        return []
    low, high = row.speedup / WIDEST_INTERVAL, row.speedup * WIDEST_INTERVAL
    return [max(row.ci_low, low), min(row.ci_high, high)]


def _interval(axes: Axes, rows: Rows, line: Line) -> None:
    """Draw the interval to its true ends, or to the edge of the axis and then with an arrow."""
    row, colour, (left, right) = line.row, line.look.colour, axes.get_xlim()
    if pd.isna(row.ci_low):
        return
    ends, cap = [max(row.ci_low, left), min(row.ci_high, right)], "" if rows.is_shared else "|"
    axes.plot(ends, [line.y] * 2, color=colour, linewidth=0.7 if rows.is_shared else 1.1)
    caps = CARETLEFT if row.ci_low < left else cap, CARETRIGHT if row.ci_high > right else cap
    for end, marker in zip(ends, caps, strict=True):
        if marker:
            axes.plot(end, line.y, marker=marker, color=colour, markersize=4, clip_on=False)


def _explain_gap(axes: Axes, rows: Rows, line: Line, mark: str) -> None:
    is_narrow = rows.width <= COLUMN and len(axes.figure.axes) > 1
    if not rows.is_shared:
        axes.text(
            0.01,
            line.y,
            MARKS[mark] if is_narrow else f"{shortened(line.row.target, 16)}: {MARKS[mark]}",
            transform=axes.get_yaxis_transform(),
            color=GREY,
            size=SMALL,
            style="italic",
            va="center_baseline",
            bbox={"facecolor": BAND, "linewidth": 0, "pad": 0},
            in_layout=False,
        )


def _marks_in_margin(axes: Axes, rows: Rows, mark_for: Callable[[Line], str]) -> None:
    """Where targets share a line, draw each warning mark and the markers that it applies to."""

    def at(points: float) -> Transform:
        figure = axes.get_figure(root=True)
        return offset_copy(axes.get_yaxis_transform(), figure, points, 0, "points")

    for group in rows.groups if rows.is_shared else ():
        y, points = (group[0].y + group[-1].y) / 2, 3.0
        for mark in MARKS:
            if marked := [line for line in group if mark_for(line) == mark]:
                text = f"{mark} all" if len(marked) == len(group) else mark
                axes.text(1, y, text, transform=at(points), size=SMALL, va="center_baseline")
                for line in marked if len(marked) < len(group) else ():
                    points += 5
                    marker = Line2D([1], [y], transform=at(points + 4), clip_on=False)
                    marker.set(color=line.look.colour, marker=line.look.marker, ms=3)
                    axes.add_artist(marker)
                points += MARK_POINTS


def _log_axis(axes: Axes, values: list[float], label: Callable[[float], str], room: int) -> None:
    padding = max(1.08, (max(values) / min(values)) ** 0.05)
    low, high = min(values) / padding, max(values) * padding
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    ticks = _ticks(low, high, room)
    axes.set_xticks(ticks, [label(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def _ticks(low: float, high: float, room: int) -> list[float]:
    """Choose as many round tick values as fit, and at least two so that the scale is readable."""
    choices = [ticks for ticks in _tick_choices(low, high) if len(ticks) > 1]
    sparse = choices[-1][:: math.ceil(len(choices[-1]) / room)]
    fitting = (ticks for ticks in choices if len(ticks) <= room)
    return next(fitting, sparse) if room > 2 else [choices[-1][0], choices[-1][-1]]


def _tick_choices(low: float, high: float) -> Iterator[list[float]]:
    """Round values between the limits, from the most to the fewest."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in (
        [twentieths / 20 for twentieths in range(20, 200)],
        [tenths / 10 for tenths in range(10, 100)],
        (1, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9),
        (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
        (1, 1.5, 2, 3, 5, 7),
        (1, 2, 5),
        (1, 3),
        (1,),
    ):
        ticks = (step * 10.0**power for power in powers for step in steps)
        yield [tick for tick in ticks if low <= tick <= high]
