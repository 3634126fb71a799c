"""Curves of loss, quality and scaling, with a panel for each workload."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from timetrial.common.messages import shortened
from timetrial.publish import style
from timetrial.publish.style import COLUMN, GREY, PAGE, SMALL, Frame, target_looks
from timetrial.publish.text import doubts
from timetrial.publish.text.wording import metric_name, weak_scaling
from timetrial.study.command import COMMAND

DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


def learning_figure(speedup: pd.DataFrame, curves: pd.DataFrame, width: float = PAGE) -> Figure:
    speedup = speedup[speedup.task != COMMAND] if set(speedup.task) != {COMMAND} else speedup
    figure, panels = _panels(speedup, width, "Seconds of training", "Training loss")
    _draw_runs(panels, speedup, curves, "loss")
    return figure


def time_to_quality_figure(
    to_quality: pd.DataFrame, evaluations: pd.DataFrame, width: float = PAGE
) -> Figure:
    caption = (
        "Seconds of training and evaluation\n"
        "Thin lines: single runs. Black line: the quality target. Bands: the scores."
    )
    metrics = dict.fromkeys(map(metric_name, to_quality.quality_metric))
    figure, panels = _panels(to_quality, width, caption, ", ".join(metrics))
    _draw_runs(panels, to_quality, evaluations, "quality")
    looks = target_looks(to_quality)
    for row in to_quality.itertuples():
        axes = panels[row.workload]
        if axes.lines:
            axes.axhline(row.quality_target, color="black", linewidth=0.6, zorder=1)
        if pd.notna(row.seconds):
            axes.axvline(row.seconds, color=looks[row.target].colour, linewidth=3, alpha=0.3)
    return figure


def scaling_figure(speedup: pd.DataFrame, scaling: pd.DataFrame, width: float = PAGE) -> Figure:
    caption = "GPUs, or CPU cores (log scale). Bars: 95% interval."
    scaled = scaling.dropna(subset="efficiency")
    caption += doubts.ratio_key(scaled)
    figure, panels = _panels(
        speedup.assign(own_doubts=""), width, caption, "Scaling efficiency (%)"
    )
    looks, dashes = target_looks(speedup), _dashes(speedup)
    for workload, axes in panels.items():
        rows = scaled[scaled.workload == workload]
        if rows.empty:
            style.say_nothing_finished(axes)
            continue
        counts = set(rows.devices)
        for (reference, recipe), line in rows.groupby(["reference", "recipe"], sort=False):
            line = line.sort_values("devices", kind="stable")
            fewest = round((line.devices * line.efficiency / line.speedup).iloc[0])
            best = line.groupby("devices").efficiency.max()
            axes.plot([fewest, *best.index], [100, *best * 100], dashes[recipe], color=GREY, lw=0.8)
            if look := looks.get(reference):  # `show` may leave it out
                axes.plot(fewest, 100, look.marker, color=look.colour, markersize=4)
            counts.add(fewest)
        for row in rows.itertuples():
            colour, marker, _ = looks[row.target]
            ends = [row.efficiency_low * 100, row.efficiency_high * 100]
            axes.plot([row.devices] * 2, ends, color=colour, linewidth=1.2)
            axes.plot(row.devices, row.efficiency * 100, marker, color=colour, markersize=4)
            point = row.devices, row.efficiency * 100
            axes.annotate(
                doubts.ratio_mark(row), point, (3, 1), textcoords="offset points", color=colour
            )
        axes.set(xscale="log", ylim=(0, max(110, rows.efficiency.max() * 110)))
        axes.set_xlim(min(counts) / 1.2, max(counts) * 1.2)
        axes.set_xticks(sorted(counts), list(map(str, sorted(counts))))
        axes.minorticks_off()
        axes.grid()
    return figure


def _panels(
    cells: pd.DataFrame, width: float, caption: str, side: str
) -> tuple[Figure, dict[str, Axes]]:
    workloads = cells.groupby("workload", sort=False)
    count, dashes = workloads.ngroups, _dashes(cells)
    across = 2 + (count > 16) if width <= COLUMN else 3 + (count > 9) + (count > 20)
    across, recipes = min(across, count), dashes.items() if len(dashes) > 1 else ()
    handles = style.target_handles(target_looks(cells))
    handles += [Line2D([], [], color="black", ls=dash, lw=1, label=name) for name, dash in recipes]
    caption += doubts.key(cells.own_doubts)
    frame, down = Frame(width, handles, caption), math.ceil(count / across)
    inches = min(2, 0.85 * width / across, frame.room / down)
    figure, panels = frame.figure(down * inches), {}
    figure.supylabel(side)
    for place, (workload, rows) in enumerate(workloads, 1):
        opened = [shortened(name, 12) for name in rows.target[rows.division == "open"].unique()]
        added = [f"open: {', '.join(opened)}"] * bool(opened) + weak_scaling(rows)
        added += [doubts.DOUBTED] * bool(doubts.kinds(rows.own_doubts))
        if "quality_target" in cells and cells.quality_metric.nunique() > 1:
            added.append(metric_name(rows.quality_metric.iloc[0]))
        axes = panels[workload] = figure.add_subplot(down, across, place)
        most = style.characters((width - 0.3) / across - 0.3)
        title = style.fitted(workload, added, most, 1 + (inches > 1))
        axes.set_title(title, size=SMALL if count > 9 else None, linespacing=0.95)
        axes.tick_params(labelsize=SMALL)
        for axis, bins in (axes.xaxis, round(2 * width / across) - 1), (axes.yaxis, 2.5 * inches):
            axis.set_major_locator(MaxNLocator(max(2, int(bins)), steps=[1, 2, 5, 10]))
    return figure, panels


def _draw_runs(
    panels: Mapping[str, Axes], cells: pd.DataFrame, points: pd.DataFrame, column: str
) -> None:
    looks, dashes = target_looks(cells), _dashes(cells)
    for workload, axes in panels.items():
        rows = points[points.workload == workload]
        runs = rows.groupby(["target", "recipe", "run_id"], sort=False)
        for (target, recipe, _), run in runs:
            colour, marker, _ = looks[target]
            (line,) = axes.plot(run.seconds, run[column], dashes[recipe], color=colour, lw=0.8)
            line.set(alpha=0.8, marker=marker, markersize=3, markevery=[len(run) // 2, -1])
        if len(runs):
            axes.set_xlim(left=0)
            axes.grid()
        else:
            style.say_nothing_finished(axes)


def _dashes(cells: pd.DataFrame) -> dict[str, Any]:
    return dict(zip(cells.recipe.unique(), cycle(DASHES), strict=False))
