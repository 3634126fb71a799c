"""Speedup, throughput and total time: a row for each workload, a line in it for each target."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from timetrial.publish.style import GREY, SETTINGS, Look, add_legend, new_figure, target_looks
from timetrial.publish.wording import number, task_name, times

INCHES_PER_LINE = 0.17
RUNS_BELOW = 0.3  # of a line, so that the runs show beside their mean
WIDEST_INTERVAL = 4  # two noisy runs can give an interval that would flatten every other row


class Line(NamedTuple):
    y: float
    row: Any  # of the speedup table
    look: Look
    runs: pd.DataFrame


class Rows:
    """Where each task heading, workload and target sits, from the top down."""

    def __init__(self, speedup: pd.DataFrame, runs: pd.DataFrame) -> None:
        self.looks = target_looks(speedup)
        self.lines: list[Line] = []
        self.labels: dict[float, str] = {}
        self.headings: dict[float, str] = {}
        self.bands: list[tuple[float, float]] = []
        finished = dict(iter(runs[runs.status == "ok"].groupby(["workload", "target", "recipe"])))
        y = 0.0
        for task, of_task in speedup.groupby("task", sort=False):
            self.headings[y] = task_name(task)
            y += 1.3
            for (workload, recipe), cells in of_task.groupby(["workload", "recipe"], sort=False):
                rows = {row.target: row for row in cells.itertuples()}
                for offset, (target, look) in enumerate(self.looks.items()):
                    own = finished.get((workload, target, recipe), runs[:0])
                    self.lines.append(Line(y + offset, rows[target], look, own))
                label = f"{workload} ({recipe})" if speedup.recipe.nunique() > 1 else workload
                label += ", weak scaling" if "weak" in set(cells.scaling) else ""
                self.labels[y + (len(rows) - 1) / 2] = label
                self.bands.append((y - 0.55, y + len(rows) - 0.35))
                y += len(rows) + 0.5
        self.height = y

    def figure(self) -> Figure:
        figure = new_figure(0.9 + self.height * INCHES_PER_LINE)
        add_legend(figure, self.looks)
        return figure

    def frame(self, axes: Axes) -> None:
        axes.set_ylim(self.height - 0.6, -0.7)
        axes.set_yticks(
            [*self.labels, *self.headings], [*self.labels.values(), *self.headings.values()]
        )
        for label in axes.get_yticklabels()[len(self.labels) :]:
            label.set_fontweight("bold")
        for top, bottom in self.bands:
            axes.axhspan(top, bottom, color="#f5f5f5", linewidth=0, zorder=0)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")


def speedup_figure(speedup: pd.DataFrame, runs: pd.DataFrame) -> Figure:
    caption = "Markers: geometric mean. Bars: 95% interval. Dots: single runs."
    return _ratio_figure(speedup, runs, "Training speed", caption)


def forecast_figure(forecast: pd.DataFrame, runs: pd.DataFrame) -> Figure:
    ratios = forecast.rename(columns=lambda name: name.removeprefix("projected_"))
    caption = "Projected from the first steps, not measured. Bars: 95% interval of those steps."
    figure = _ratio_figure(ratios, runs[:0], "Projected training speed", caption)
    for line in figure.axes[0].lines:
        line.set_markerfacecolor("white")
    return figure


@mpl.rc_context(SETTINGS)
def _ratio_figure(speedup: pd.DataFrame, runs: pd.DataFrame, title: str, caption: str) -> Figure:
    rows = Rows(speedup, runs)
    figure = rows.figure()
    axes = figure.subplots()
    rows.frame(axes)
    axes.axvline(1, color="black", linewidth=0.8)
    shown = [1.0]
    for line in rows.lines:
        row = line.row
        if pd.isna(row.speedup):
            _explain_gap(axes, line)
            continue
        ratios = line.runs.samples_per_second / row.samples_per_second * row.speedup
        shown += [row.speedup, *ratios, *_interval(axes, line)]
        text = "" if row.target == row.baseline else times(row.speedup)
        _mark(axes, line, row.speedup, ratios, f"{text} †" if row.comparable == "false" else text)
    _log_axis(axes, shown, lambda value: f"{value:g}×")
    caveat = "\n† not like for like" if (speedup.comparable == "false").any() else ""
    axes.set_xlabel(
        f"{title} relative to {speedup.baseline.iloc[0]} (log scale)\n{caption}{caveat}"
    )
    return figure


@mpl.rc_context(SETTINGS)
def throughput_figure(speedup: pd.DataFrame, runs: pd.DataFrame) -> Figure:
    rows = Rows(speedup, runs)
    figure = rows.figure()
    panels = {
        "samples_per_second": "Training samples a second\n(log scale; higher is faster)",
        "total_seconds": "Seconds for the whole job\n(log scale; lower is faster)",
    }
    both = figure.subplots(1, 2)
    for axes, (column, title) in zip(both, panels.items(), strict=True):
        rows.frame(axes)
        for line in rows.lines:
            if line.runs.empty:
                _explain_gap(axes, line)
            else:
                mean = getattr(line.row, column)
                _mark(axes, line, mean, line.runs[column], number(mean))
        shown = [value for line in rows.lines for value in line.runs[column].dropna()]
        _log_axis(axes, shown or [1.0], lambda value: f"{value:,.10g}")
        axes.set_xlabel(title)
    both[1].tick_params(labelleft=False)
    return figure


def _mark(axes: Axes, line: Line, mean: float, runs: pd.Series, text: str) -> None:
    colour = line.look.colour
    axes.plot(runs, [line.y + RUNS_BELOW] * len(runs), ".", color=colour, markersize=3, alpha=0.7)
    axes.plot(mean, line.y, line.look.marker, color=colour, markersize=4)
    margin = axes.get_yaxis_transform()
    text += " (open)" if line.row.division == "open" else ""
    axes.text(1.01, line.y, text, transform=margin, color=colour, va="center")


def _interval(axes: Axes, line: Line) -> list[float]:
    """Draw the interval, with an arrow at an end that is cut off, and return its ends."""
    row, colour = line.row, line.look.colour
    if pd.isna(row.ci_low):
        return []
    is_cut = row.ci_high > row.speedup * WIDEST_INTERVAL
    ends = [row.ci_low, row.ci_high]
    if is_cut:
        ends = [row.speedup / WIDEST_INTERVAL, row.speedup * WIDEST_INTERVAL]
    axes.plot(ends, [line.y] * 2, color=colour, linewidth=1.2)
    for end, cap in zip(ends, "<>" if is_cut else "||", strict=True):
        axes.plot(end, line.y, cap, color=colour, markersize=4)
    return ends


def _explain_gap(axes: Axes, line: Line) -> None:
    text = f"{line.row.target}: {line.row.note.split(';')[-1 if line.row.repeats else 0]}"
    axes.text(
        0.01,
        line.y,
        text,
        transform=axes.get_yaxis_transform(),
        color=GREY,
        style="italic",
        va="center",
        bbox={"facecolor": "#f5f5f5", "linewidth": 0, "pad": 0},
        in_layout=False,
    )


def _log_axis(axes: Axes, values: list[float], label: Callable[[float], str]) -> None:
    padding = max(1.08, (max(values) / min(values)) ** 0.05)
    low, high = min(values) / padding, max(values) * padding
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    room = 9 if len(axes.figure.axes) == 1 else 6
    ticks = next(ticks for ticks in _tick_choices(low, high) if len(ticks) <= room)
    axes.set_xticks(ticks, [label(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def _tick_choices(low: float, high: float) -> Iterator[list[float]]:
    """Round values between the limits, from the most to the fewest."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in (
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
    yield [10.0**power for power in powers[1 : -1 : len(powers) // 4 + 1]]
