"""The layout of stacked bars: one for each workload and target, side by side if there are many."""

import re
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from timetrial.common.messages import shortened
from timetrial.publish.drawing.page import Page, label_rows, say_nothing_finished
from timetrial.publish.drawing.rows import CELL, TIGHTEST_LINE
from timetrial.publish.drawing.theme import characters, line_inches, small_points, text_scale
from timetrial.publish.text.doubts import DOUBTED
from timetrial.publish.text.wording import labels, number, weak_scaling

ROOMY_LINE = 0.19  # inches
TARGET_NAMES = 0.9  # inches
MOST_UNLIKE = 8  # the longest step over the shortest, on an axis of milliseconds
HEADING = 1.15  # lines
DENSE_BAR = 0.88  # of the room for a target
BAR_WITH_TOTAL = 0.58
WITH_TOTAL = 1.15  # inches for a target, if its bar is to have the step's time beside it
WORKLOAD_NAMES = 2.2  # inches


class Stacks(Page):
    """A page with one `axes`, whose `table` has a `y`, a `left` and a `length` for each share.

    With `of_a_step`, each bar is a training step and not a run. Its lengths are milliseconds,
    unless the steps are too unlike for one axis.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        width: float,
        caption: str,
        *,
        of_a_step: bool = False,
        **options: Any,
    ) -> None:
        self._of_a_step = of_a_step
        if of_a_step:
            table = table.assign(share=table.seconds_per_step / table.step_seconds)
            options = {"xlabel": "Share of a step"} | options
        left = table.groupby(CELL).share.cumsum() - table.share
        super().__init__(
            table.assign(left=left, length=table.share, y=0.0), width, caption, **options
        )
        lines = max(2, table.groupby(CELL).ngroups + HEADING * table.workload.nunique())
        self.is_dense = lines * TIGHTEST_LINE * text_scale() > self.room
        if self.is_dense or table.empty:
            self.caption = re.sub(r" Beside each bar:.*", "", self.caption)
        if self.is_dense:
            self._side_by_side(self.table)
        else:
            self.axes = self.subplots(lines * ROOMY_LINE * text_scale())
            self._one_below_another(self.table)

    def finish(self) -> Figure:
        if self.table.empty:
            say_nothing_finished(self.axes)
        return super().finish()

    def _one_below_another(self, parts: pd.DataFrame) -> None:
        axes = self.axes
        y = 0.0
        ticks = dict[float, str]()
        several = parts.recipe.nunique() > 1
        right = 1
        if self._of_a_step and parts.step_seconds.max() <= MOST_UNLIKE * parts.step_seconds.min():
            steps = 1000 * parts.step_seconds
            parts["left"] *= steps
            parts["length"] *= steps
            right = steps.max()
            self.xlabel = "Milliseconds of a step"
        else:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        for workload, bars in parts.groupby("workload", sort=False):
            title = shortened(workload, characters(0.6 * self.width))
            axes.text(0, y + 0.2, title, weight="bold", va="center_baseline", in_layout=False)
            y += HEADING
            for (target, recipe), phases in bars.groupby(["target", "recipe"], sort=False):
                parts.loc[phases.index, "y"] = y
                first = phases.iloc[0]
                added = [recipe] if several else []
                added += labels(first)
                ticks[y] = self._row_label(target, added, 1).replace("\n", " ")
                total = f"{number(first.total_seconds)} s"
                if self._of_a_step:
                    total = _step(first)
                if self._of_a_step and pd.notna(first.get("device_busy")):
                    total += f", GPU busy {first.device_busy:.0%}"
                if first.doubts:
                    total += f" {DOUBTED}"
                axes.text(1.01 * right, y, total, va="center_baseline")
                y += 1
        label_rows(axes, ticks, {})
        axes.set(xlim=(0, right), ylim=(max(y, 1) - 0.4, -0.4))

    def _side_by_side(self, parts: pd.DataFrame) -> None:
        is_open = parts.division == "open"
        several = parts.recipe.nunique() > 1
        self.xlabel = ""
        self.caption += f"\nEach bar is one {'step' if self._of_a_step else 'run'}, in shares."
        targets = _targets_in_order(parts)
        rows = parts.groupby(["workload", "recipe"], sort=False)
        if parts.groupby(CELL).ngroups < rows.ngroups * len(targets):
            self.caption += " Empty: no result."
        if is_open.any():
            self.caption += " O: open entry."
        inches = min(2 * line_inches(), (self.room - TARGET_NAMES) / rows.ngroups)
        axes = self.axes = self.subplots(rows.ngroups * inches + TARGET_NAMES)
        place = parts.target.map(targets.index)
        is_wide = self.width - WORKLOAD_NAMES >= WITH_TOTAL * text_scale() * len(targets)
        has_totals = self._of_a_step and is_wide and inches >= TIGHTEST_LINE * text_scale()
        bar = BAR_WITH_TOTAL if has_totals else DENSE_BAR
        middle = bar / 2
        parts["y"] = rows.ngroup()
        parts["left"] = place + bar * parts.left
        parts["length"] *= bar
        marks = is_open.map({True: "O", False: ""}) + [
            DOUBTED if each else "" for each in parts.doubts
        ]
        box = {"facecolor": "white", "linewidth": 0, "pad": 0}
        for y, x, mark in sorted(set(zip(parts.y, place, marks, strict=True))):
            if mark:
                look = {"size": small_points(), "ha": "center", "va": "center_baseline"}
                axes.text(x + middle, y, mark, bbox=box, **look)
        if has_totals:
            for row in parts.drop_duplicates(CELL).itertuples():
                x = targets.index(row.target) + bar + 0.02
                axes.text(x, row.y, _step(row), size=small_points(), va="center_baseline")
        lines = max(1, int(inches / line_inches()))
        names = []
        for (workload, recipe), bars in rows:
            added = [recipe] if several else []
            added += weak_scaling(bars)
            names.append(self._row_label(workload, added, lines))
        label_rows(axes, dict(enumerate(names)), {})
        axes.set_xticks(
            [x + middle for x in range(len(targets))], [shortened(t, 17) for t in targets]
        )
        axes.tick_params(axis="x", length=0, labelrotation=90)
        axes.set(xlim=(0, len(targets)), ylim=(rows.ngroups - 0.5, -0.5))
        axes.spines["bottom"].set_visible(False)


def _step(row: Any) -> str:
    return f"{number(1000 * row.step_seconds)} ms"


def _targets_in_order(parts: pd.DataFrame) -> list[str]:
    """All targets, in the order of the workload that has the most, since others may lack some."""
    orders = (list(bars.target.unique()) for _, bars in parts.groupby("workload", sort=False))
    return list(dict.fromkeys([*max(orders, key=len), *parts.target]))
