"""The rows of a dot plot: a line for each target or, where that is too tall, for each workload."""

from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from timetrial.publish import style
from timetrial.publish.style import LINE, Frame, Look
from timetrial.publish.text import doubts
from timetrial.publish.text.wording import task_name, weak_scaling

BAND = "#f3f3f3"
ROOMY_LINE, TIGHTEST_LINE, ROOMY_SHARED_LINE = 0.17, 0.115, 0.4  # inches
MARKS = {
    "M": "out of memory",
    "D": "diverged",
    "–": "not measured",
    "B": "no baseline",
    doubts.UNLIKE: "not like for like",
    doubts.DOUBTED: "in doubt",
    "O": "open entry",
}
KEYED = {doubts.UNLIKE, doubts.DOUBTED}  # the caption names their doubts


class Line(NamedTuple):
    y: float
    row: Any  # of the speedup table
    look: Look
    runs: pd.DataFrame


class Rows:
    """Where each task heading, workload and target sits, from the top down."""

    def __init__(
        self, speedup: pd.DataFrame, runs: pd.DataFrame, width: float, caption: str, used: set[str]
    ) -> None:
        self.looks, self.width = style.target_looks(speedup), width
        groups, tasks = speedup.groupby(["workload", "recipe"]).ngroups, speedup.task.nunique()
        handles = style.target_handles(self.looks)
        self.frame = Frame(width, handles, caption)
        self.height = groups * (len(self.looks) + 0.5) + 1.3 * tasks
        self.is_shared = self.height * TIGHTEST_LINE > self.frame.room
        self.inches = min(ROOMY_LINE, self.frame.room / self.height)
        if self.is_shared:
            key = "; ".join(
                f"{mark} {words}" for mark, words in MARKS.items() if mark in used - KEYED
            )
            caption = caption.replace(" Dots: single runs.", "")
            caption += f"\nIn the margin: {key}." if key else ""
            self.frame = Frame(width, handles, caption)
            self.height = groups + 0.7 * tasks
            self.inches = max(TIGHTEST_LINE, min(ROOMY_SHARED_LINE, self.frame.room / self.height))
        self.groups: list[list[Line]] = []
        self._labels: dict[float, str] = {}
        self._headings: dict[float, str] = {}
        self._bands: list[tuple[float, float]] = []
        self._place(speedup, runs)

    @property
    def lines(self) -> list[Line]:
        return [line for group in self.groups for line in group]

    def figure(self) -> Figure:
        return self.frame.figure(self.height * self.inches)

    def decorate(self, axes: Axes) -> None:
        axes.set_ylim(self.height, 0)
        style.label_rows(axes, self._labels, self._headings)
        for top, bottom in self._bands:
            axes.axhspan(top, bottom, color=BAND, linewidth=0, zorder=0)
        axes.grid(axis="x")

    def _place(self, speedup: pd.DataFrame, runs: pd.DataFrame) -> None:
        finished = dict(iter(runs[runs.status == "ok"].groupby(["workload", "target", "recipe"])))
        heading, tall, gap = (0.7, 0.88, 0.12) if self.is_shared else (1.3, len(self.looks), 0.5)
        lines = max(1, int((tall + gap) * self.inches / LINE))
        y, several = 0.0, speedup.recipe.nunique() > 1
        for task, of_task in speedup.groupby("task", sort=False):
            self._headings[y + heading / 2], y = task_name(task), y + heading
            for (workload, recipe), cells in of_task.groupby(["workload", "recipe"], sort=False):
                rows, group = {row.target: row for row in cells.itertuples()}, []
                for offset, (target, look) in enumerate(self.looks.items()):
                    own = finished.get((workload, target, recipe), runs[:0])
                    middle = y + (offset + 0.5) * tall / len(rows)
                    group.append(Line(middle, rows[target], look, own))
                added = [recipe] * several + weak_scaling(cells)
                self._labels[y + tall / 2] = style.row_label(workload, added, self.width, lines)
                self._bands.append((y, y + tall))
                self.groups.append(group)
                y += tall + gap


def mark_of(row: Any, has_value: bool) -> str:
    """The key in MARKS of the warning that applies to this row, or "" if none does."""
    if has_value:
        return "O" if row.division == "open" else doubts.ratio_mark(row)
    if row.repeats:
        return "B"
    return next((mark for mark in "MD" if MARKS[mark] in row.note), "–")
