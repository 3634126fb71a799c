"""Where the time goes: a bar for each workload and target, divided into phases."""

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from timetrial.publish.style import SETTINGS, new_figure, say_nothing_finished
from timetrial.publish.wording import number, target_name

INCHES_PER_LINE = 0.19
NARROWEST_LABELLED = 0.06
# Compute is blue, waiting is warm and hatched, and what lies outside training is grey.
LOOKS = {
    "start-up": ("#bdbdbd", ""),
    "warm-up": ("#e0e0e0", ""),
    "input wait": ("#e69f00", "////"),
    "copy": ("#f0e442", "xxxx"),
    "forward": ("#8fcdf0", ""),
    "backward": ("#0072b2", ""),
    "exposed communication": ("#d55e00", "\\\\\\\\"),
    "optimiser": ("#00405f", ""),
    "training": ("#009e73", ""),
    "evaluation": ("#8a8a8a", ""),
    "checkpoint": ("#cc79a7", "...."),
    "other": ("#3a3a3a", ""),
}
DARK = ("backward", "optimiser", "training", "evaluation", "other")


@mpl.rc_context(SETTINGS)
def breakdown_figure(breakdown: pd.DataFrame) -> Figure:
    bars = breakdown.groupby(["workload", "target", "recipe"], sort=False)
    lines = len(bars) + 1.2 * breakdown.workload.nunique()
    figure = new_figure(1.1 + max(lines, 2) * INCHES_PER_LINE)
    axes, several = figure.subplots(), breakdown.recipe.nunique() > 1
    if breakdown.empty:
        say_nothing_finished(axes)
        return figure
    y, ticks, headings = 0.0, dict[float, str](), dict[float, str]()
    for (workload, _, _), phases in bars:
        if workload not in headings.values():
            headings[y + 0.2], y = workload, y + 1.2
        left, rows = 0.0, list(phases.dropna(subset="share").itertuples())
        for row in rows:
            colour, hatch = LOOKS[row.phase]
            axes.barh(y, row.share, 0.8, left, color=colour, hatch=hatch, edgecolor="white", lw=0)
            if row.share >= NARROWEST_LABELLED:
                axes.text(
                    left + row.share / 2,
                    y,
                    f"{row.share:.0%}",
                    color="white" if row.phase in DARK else "black",
                    size=7,
                    ha="center",
                    va="center_baseline",
                    bbox={"facecolor": "white", "linewidth": 0, "pad": 0.6} if hatch else None,
                )
            left += row.share
        axes.text(1.01, y, f"{number(phases.seconds.sum())} s", va="center")
        ticks[y], y = target_name(rows[0], several), y + 1
    axes.set_yticks([*ticks, *headings], [*ticks.values(), *headings.values()])
    for label in axes.get_yticklabels()[len(ticks) :]:
        label.set_fontweight("bold")
    axes.set(xlim=(0, 1), ylim=(y - 0.4, -0.4), xlabel="Share of the whole job, and its seconds")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    shown = set(breakdown.dropna(subset="share").phase)
    handles = [
        Patch(facecolor=colour, hatch=hatch, edgecolor="white", linewidth=0, label=phase)
        for phase, (colour, hatch) in LOOKS.items()
        if phase in shown
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=6, columnspacing=1.2)
    return figure
