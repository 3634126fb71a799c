"""Where the time goes: a bar for each workload and target, divided into phases."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from timetrial.common.messages import shortened
from timetrial.publish import style
from timetrial.publish.style import COLUMN, LINE, PAGE, SMALL, Frame
from timetrial.publish.text import doubts
from timetrial.publish.text.wording import labels, number, weak_scaling

CELL = ["workload", "target", "recipe"]
ROOMY_LINE, TIGHTEST_LINE = 0.19, 0.115  # inches
HEADING = 1.15  # lines
NARROWEST_LABELLED = 0.45  # a share, times the figure's inches
# Compute is blue, waiting is warm and hatched, and what lies outside training is grey.
LOOKS = {
    "start-up": ("#bdbdbd", ""),
    "warm-up": ("#e0e0e0", ""),
    "input wait": ("#e69f00", "////"),
    "pauses": ("#cc79a7", "----"),
    "copy": ("#f0e442", "xxxx"),
    "forward": ("#8fcdf0", ""),
    "backward": ("#0072b2", ""),
    "exposed communication": ("#d55e00", "\\\\\\\\"),
    "optimiser": ("#00405f", ""),
    "training": ("#009e73", ""),
    "whole command": ("#6b6b6b", ""),
    "evaluation": ("#8a8a8a", ""),
    "checkpoint": ("#cc79a7", "...."),
    "other": ("#3a3a3a", ""),
}
PLAIN_BOX = {"facecolor": "white", "linewidth": 0, "pad": 0}
DARK = ("backward", "optimiser", "training", "whole command", "evaluation", "other")


def breakdown_figure(breakdown: pd.DataFrame, width: float = PAGE) -> Figure:
    """Draw a bar for each workload and target, side by side if one each would overflow a page."""
    parts = breakdown.dropna(subset="share").copy()
    parts["left"] = parts.groupby(CELL).share.cumsum() - parts.share
    handles = [
        Patch(**_look(phase), label=phase.removeprefix("exposed ") if width <= COLUMN else phase)
        for phase in LOOKS
        if phase in set(parts.phase)
    ]
    frame = Frame(
        width, handles, "Share of the whole job, and its mean seconds" + doubts.key(parts.doubts)
    )
    lines = parts.groupby(CELL).ngroups + HEADING * parts.workload.nunique()
    if lines * TIGHTEST_LINE > frame.room:
        return _side_by_side(parts, frame)
    figure = frame.figure(max(lines, 2) * min(ROOMY_LINE, frame.room / max(lines, 2)))
    if lines:
        _one_below_another(figure.subplots(), parts, width)
    else:
        style.say_nothing_finished(figure.subplots())
    return figure


def _one_below_another(axes: Axes, parts: pd.DataFrame, width: float) -> None:
    y, ticks, several = 0.0, dict[float, str](), parts.recipe.nunique() > 1
    for workload, bars in parts.groupby("workload", sort=False):
        title = shortened(workload, 32 if width <= COLUMN else 80)
        axes.text(0, y + 0.2, title, weight="bold", va="center_baseline", in_layout=False)
        y += HEADING
        for (target, recipe), phases in bars.groupby(["target", "recipe"], sort=False):
            parts.loc[phases.index, "y"] = y
            added = [recipe] * several + labels(phases.iloc[0])
            ticks[y] = style.row_label(target, added, width, 1).replace("\n", " ")
            mark = f" {doubts.DOUBTED}" * bool(phases.doubts.iloc[0])
            axes.text(1.01, y, f"{number(phases.seconds.sum())} s{mark}", va="center_baseline")
            y += 1
    _draw(axes, parts)
    for row in parts[parts.share * width >= NARROWEST_LABELLED].itertuples():
        axes.text(
            row.left + row.share / 2,
            row.y,
            f"{row.share:.0%}",
            color="white" if row.phase in DARK else "black",
            size=SMALL,
            ha="center",
            va="center_baseline",
            bbox=PLAIN_BOX if LOOKS[row.phase][1] else None,
            in_layout=False,
        )
    style.label_rows(axes, ticks, {})
    axes.set(xlim=(0, 1), ylim=(y - 0.4, -0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _side_by_side(parts: pd.DataFrame, frame: Frame) -> Figure:
    is_open, several = parts.division == "open", parts.recipe.nunique() > 1
    caption = "Each bar is a whole job. Empty: no finished run."
    caption += " O: open entry." if is_open.any() else ""
    caption += doubts.key(parts.doubts)
    frame, targets = frame._replace(caption=caption), _targets_in_order(parts)
    rows = parts.groupby(["workload", "recipe"], sort=False)
    inches = max(TIGHTEST_LINE, min(2 * LINE, (frame.room - 0.9) / rows.ngroups))
    figure = frame.figure(rows.ngroups * inches + 0.9)
    axes, place = figure.subplots(), parts.target.map(targets.index)
    left, share = place + 0.88 * parts.left, 0.88 * parts.share
    _draw(axes, parts.assign(y=rows.ngroup(), left=left, share=share))
    marks = is_open.map({True: "O", False: ""}) + parts.doubts.str.replace(
        r".+", doubts.DOUBTED, regex=True
    )
    for y, x, mark in sorted(set(zip(rows.ngroup(), place, marks, strict=True))):
        if mark:
            axes.text(
                x + 0.44, y, mark, size=SMALL, ha="center", va="center_baseline", bbox=PLAIN_BOX
            )
    lines = int(inches / LINE)
    names = (
        style.row_label(workload, [recipe] * several + weak_scaling(bars), frame.width, lines)
        for (workload, recipe), bars in rows
    )
    style.label_rows(axes, dict(enumerate(names)), {})
    axes.set_xticks([x + 0.44 for x in range(len(targets))], [shortened(t, 17) for t in targets])
    axes.tick_params(axis="x", length=0, labelrotation=90)
    axes.set(xlim=(0, len(targets)), ylim=(rows.ngroups - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    return figure


def _targets_in_order(parts: pd.DataFrame) -> list[str]:
    """All targets, in the order of the workload that has the most, since others may lack some."""
    orders = (list(bars.target.unique()) for _, bars in parts.groupby("workload", sort=False))
    return list(dict.fromkeys([*max(orders, key=len), *parts.target]))


def _draw(axes: Axes, parts: pd.DataFrame) -> None:
    for phase, bars in parts.groupby("phase", sort=False):
        left, right, top, bottom = bars.left, bars.left + bars.share, bars.y - 0.42, bars.y + 0.42
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        axes.add_collection(PolyCollection(list(np.transpose(corners, (2, 0, 1))), **_look(phase)))


def _look(phase: str) -> dict[str, Any]:
    """A phase's fill. White edges keep neighbouring phases apart in greyscale."""
    colour, hatch = LOOKS[phase]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0.3}
