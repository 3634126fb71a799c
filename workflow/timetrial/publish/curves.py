"""Curves of loss, quality and scaling, with a panel for each workload."""

import math
import textwrap
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from timetrial.publish.style import (
    GREY,
    SETTINGS,
    add_legend,
    new_figure,
    say_nothing_finished,
    target_looks,
)
from timetrial.publish.wording import metric_name

PANELS_ACROSS = 3
PANEL_HEIGHT = 1.7
TITLE_CHARACTERS = 32
DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


@mpl.rc_context(SETTINGS)
def learning_figure(speedup: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    figure, panels = _panels(speedup)
    _draw_runs(figure, panels, speedup, curves, "loss")
    figure.supxlabel("Seconds of training", fontsize="medium")
    figure.supylabel("Training loss", fontsize="medium")
    return figure


@mpl.rc_context(SETTINGS)
def time_to_quality_figure(to_quality: pd.DataFrame, evaluations: pd.DataFrame) -> Figure:
    figure, panels = _panels(to_quality, height=2.3)
    _draw_runs(figure, panels, to_quality, evaluations, "quality")
    looks = target_looks(to_quality)
    for row in to_quality.itertuples():
        axes = panels[row.workload]
        axes.set_ylabel(metric_name(row.quality_metric))
        if axes.lines:
            axes.axhline(row.quality_target, color="black", linewidth=0.6, zorder=1)
        if pd.notna(row.seconds):
            axes.axvline(row.seconds, color=looks[row.target].colour, linewidth=3, alpha=0.3)
    figure.supxlabel(
        "Seconds of training and evaluation\n"
        "Thin lines: single runs. Black line: the quality target. Bands: the scores.",
        fontsize="medium",
    )
    return figure


@mpl.rc_context(SETTINGS)
def scaling_figure(speedup: pd.DataFrame, scaling: pd.DataFrame) -> Figure:
    figure, panels = _panels(speedup)
    looks, dashes = target_looks(speedup), _dashes(speedup)
    scaled = scaling.dropna(subset="efficiency")
    for workload, axes in panels.items():
        rows = scaled[scaled.workload == workload]
        if rows.empty:
            say_nothing_finished(axes)
            continue
        counts = set(rows.devices)
        for (reference, recipe), line in rows.groupby(["reference", "recipe"], sort=False):
            line = line.sort_values("devices", kind="stable")
            fewest = round((line.devices * line.efficiency / line.speedup).iloc[0])
            best = line.groupby("devices").efficiency.max()
            axes.plot([fewest, *best.index], [100, *best * 100], dashes[recipe], color=GREY, lw=0.8)
            axes.plot(fewest, 100, looks[reference].marker, color=looks[reference].colour, ms=4)
            counts.add(fewest)
        for row in rows.itertuples():
            colour, marker, _ = looks[row.target]
            ends = [row.efficiency_low * 100, row.efficiency_high * 100]
            axes.plot([row.devices] * 2, ends, color=colour, linewidth=1.2)
            axes.plot(row.devices, row.efficiency * 100, marker, color=colour, markersize=4)
        axes.set(xscale="log", ylim=(0, max(110, rows.efficiency.max() * 110)))
        axes.set_xticks(sorted(counts), list(map(str, sorted(counts))))
        axes.minorticks_off()
        axes.grid()
    figure.supxlabel("GPUs, or CPU cores (log scale). Bars: 95% interval.", fontsize="medium")
    figure.supylabel("Scaling efficiency (%)", fontsize="medium")
    _legend(figure, speedup)
    return figure


def _panels(cells: pd.DataFrame, height: float = PANEL_HEIGHT) -> tuple[Figure, dict[str, Axes]]:
    workloads = cells.groupby("workload", sort=False)
    across = min(PANELS_ACROSS, len(workloads))
    down = math.ceil(len(workloads) / across)
    figure, panels = new_figure(0.7 + down * height), {}
    for place, (workload, rows) in enumerate(workloads, 1):
        opened = ", ".join(rows.target[rows.division == "open"].unique())
        added = [f"open: {opened}"] * bool(opened) + ["weak scaling"] * (
            "weak" in set(rows.scaling)
        )
        title = f"{workload} ({'; '.join(added)})" if added else workload
        panels[workload] = figure.add_subplot(down, across, place)
        panels[workload].set_title(textwrap.fill(title, TITLE_CHARACTERS * PANELS_ACROSS // across))
    return figure, panels


def _draw_runs(
    figure: Figure,
    panels: Mapping[str, Axes],
    cells: pd.DataFrame,
    points: pd.DataFrame,
    column: str,
) -> None:
    looks, dashes = target_looks(cells), _dashes(cells)
    for workload, axes in panels.items():
        runs = points[points.workload == workload].groupby(
            ["target", "recipe", "run_id"], sort=False
        )
        for (target, recipe, _), run in runs:
            colour, marker, _ = looks[target]
            (line,) = axes.plot(run.seconds, run[column], dashes[recipe], color=colour, lw=0.8)
            line.set(alpha=0.8, marker=marker, markersize=3, markevery=[-1])
        if len(runs):
            axes.set_xlim(left=0)
            axes.grid()
        else:
            say_nothing_finished(axes)
    _legend(figure, cells)


def _dashes(cells: pd.DataFrame) -> dict[str, Any]:
    return dict(zip(cells.recipe.unique(), cycle(DASHES), strict=False))


def _legend(figure: Figure, cells: pd.DataFrame) -> None:
    recipes = [Line2D([], [], color="black", ls=d, label=r) for r, d in _dashes(cells).items()]
    add_legend(figure, target_looks(cells), recipes if len(recipes) > 1 else [])
