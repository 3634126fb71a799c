"""Learning curves: a panel for each workload, a line for each run."""

import math
import textwrap
from itertools import cycle
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from timetrial.publish.style import GREY, SETTINGS, add_legend, new_figure, target_looks

PANELS_ACROSS = 3
PANEL_HEIGHT = 1.7
TITLE_CHARACTERS = 32
DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")


@mpl.rc_context(SETTINGS)
def learning_figure(speedup: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    looks, workloads = target_looks(speedup), speedup.workload.unique()
    dashes = dict(zip(speedup.recipe.unique(), cycle(DASHES), strict=False))
    across = min(PANELS_ACROSS, len(workloads))
    down = math.ceil(len(workloads) / across)
    figure = new_figure(0.7 + down * PANEL_HEIGHT)
    for place, workload in enumerate(workloads, 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(textwrap.fill(workload, TITLE_CHARACTERS))
        runs = curves[curves.workload == workload].groupby(
            ["target", "recipe", "run_id"], sort=False
        )
        for (target, recipe, _), run in runs:
            colour, marker, _ = looks[target]
            (line,) = axes.plot(run.seconds, run.loss, dashes[recipe], color=colour, linewidth=0.8)
            line.set(alpha=0.8, marker=marker, markersize=3, markevery=[-1])
        if len(runs):
            axes.set_xlim(left=0)
            axes.grid()
        else:
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no finished run", color=GREY, style="italic", ha="center")
    figure.supxlabel("Seconds of training", fontsize="medium")
    figure.supylabel("Training loss", fontsize="medium")
    recipes = [Line2D([], [], color="black", linestyle=d, label=r) for r, d in dashes.items()]
    add_legend(figure, looks, recipes if len(recipes) > 1 else [])
    return figure
