"""The layout of a dot plot: a line for each target or, if that is too tall, for each workload."""

from typing import Any

import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.transforms import Transform, offset_copy

from timetrial.common.messages import shortened
from timetrial.publish.drawing.labels import MARKS, mark_of
from timetrial.publish.drawing.page import COLUMN, TALLEST, Page, aside, label_rows
from timetrial.publish.drawing.scales import interval_columns
from timetrial.publish.drawing.theme import line_inches, small_points, text_scale
from timetrial.publish.text.wording import task_name, weak_scaling

CELL = ["workload", "target", "recipe"]
ROOMY_LINE = 0.17  # inches
TIGHTEST_LINE = 0.115  # inches
ROOMY_DENSE_LINE = 0.4  # inches
RUNS_BELOW = 0.3  # single runs are drawn this far below their mean, as a share of a line
OWN_LABEL = 0.2  # inches
MARK_POINTS = 9  # across, for each mark in the margin
MEANS = " Markers: geometric mean."
DOTS = " Dots: single runs."


class Rows(Page):
    """A page whose `table` has a `y` for each row, grouped by task and then by workload."""

    def __init__(self, table: pd.DataFrame, width: float, caption: str, **options: Any) -> None:
        super().__init__(table.reset_index(drop=True), width, caption, **options)
        self.table["mark"] = [mark_of(row, self.ratios) for row in table.itertuples()]
        groups = table.groupby(["workload", "recipe"]).ngroups
        tasks = table.task.nunique()
        self._lines = groups * (len(self.colours) + 0.5) + 1.3 * tasks
        self.is_dense = self._lines * TIGHTEST_LINE * text_scale() > self.room
        is_repeated = "repeats" not in table or (table.repeats > 1).any()
        self._has_dots = is_repeated and not self.is_dense
        if not is_repeated:
            self.caption = self.caption.replace(MEANS, "")
        if not self._has_dots:
            self.caption = self.caption.replace(DOTS, "")
        if self.is_dense:
            key = "; ".join(
                f"{k} {words}" for k, words in MARKS.items() if k in set(self.table.mark)
            )
            if key:
                self.caption += f"\nIn the margin: {key}."
            self._lines = groups + 0.7 * tasks
        roomy = text_scale() * (ROOMY_DENSE_LINE if self.is_dense else ROOMY_LINE)
        self._inches = min(roomy, self.room / self._lines)
        self._labels: dict[float, str] = {}
        self._headings: dict[float, str] = {}
        self._bands: list[tuple[float, float]] = []
        self._place()

    def panels(self, count: int = 1) -> Any:
        """One panel, or that many side by side."""
        return self.subplots(self._lines * self._inches, 1, count)

    def single_runs(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The runs that get a dot, each with a `y` and its own `speedup`."""
        means = self.table[[*CELL, "y", "speedup", "samples_per_second", "total_seconds"]]
        runs = runs[(runs.status == "ok") & self._has_dots]
        runs = runs.merge(means, on=CELL, suffixes=("", "_mean"))
        by_rate = runs.samples_per_second / runs.samples_per_second_mean
        to_mean = by_rate.fillna(runs.total_seconds_mean / runs.total_seconds)  # if timed whole
        return runs.assign(y=runs.y + RUNS_BELOW, speedup=runs.speedup * to_mean)

    def draw_intervals(
        self, axes: Axes, colour: str | None = None, column: str = "speedup"
    ) -> None:
        """Draw each interval to its ends, or to the edge of the axis and then with an arrow."""
        (left, right) = axes.get_xlim()
        cap = "" if self.is_dense else "|"
        lower, upper = interval_columns(column)
        for row in self.table.dropna(subset=lower).itertuples():
            low, high = getattr(row, lower), getattr(row, upper)
            look: dict[str, Any] = {"color": colour or self.colours[row.target], "clip_on": False}
            ends = [max(low, left), min(high, right)]
            axes.plot(ends, [row.y] * 2, linewidth=0.7 if self.is_dense else 1.1, **look)
            caps = (
                CARETLEFT if low < left else cap,
                CARETRIGHT if high > right else cap,
            )
            for end, marker in zip(ends, caps, strict=True):
                if marker:
                    axes.plot(end, row.y, marker=marker, markersize=4, **look)
        axes.set_xlim(left, right)

    def write_values(self, axes: Axes, column: str) -> None:
        """Write each value in the margin, or why there is none. Dense rows get only marks."""
        if self.is_dense:
            return
        across: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center_baseline"}
        is_narrow = self.width <= COLUMN and len(self.figure.axes) > 1
        for row, text in zip(self.table.itertuples(), self.texts(column), strict=True):
            if text:
                axes.text(1.02, row.y, text, **across)
            elif row.mark in MARKS:
                whose = "" if is_narrow else f"{shortened(row.target, 16)}: "
                box = {"facecolor": axes.get_facecolor(), "linewidth": 0, "pad": 0}
                axes.text(0.01, row.y, whose + MARKS[row.mark], bbox=box, **across, **aside())

    def finish(self) -> Figure:
        for axes in self.figure.axes:
            axes.set_ylim(self._lines, 0)
            label_rows(axes, self._labels, self._headings)
            axes.tick_params(labelleft=axes is self.figure.axes[0])
            for band in self._bands:
                axes.axhspan(*band, color=rcParams["text.color"], alpha=0.05, lw=0, zorder=2.6)
            axes.grid(axis="x")
        if self.is_dense:
            self._marks_in_margin(self.figure.axes[-1])
        if not self.xlabel:  # so each panel has its own, which must not squeeze the rows
            self.figure.set_figheight(
                min(TALLEST, self.figure.get_figheight() + OWN_LABEL * text_scale())
            )
        return super().finish()

    def _place(self) -> None:
        targets = list(self.colours)
        several = self.table.recipe.nunique() > 1
        heading, tall, gap = (0.7, 0.88, 0.12) if self.is_dense else (1.3, len(targets), 0.5)
        y = 0.0
        lines = max(1, int((tall + gap) * self._inches / line_inches()))
        for task, of_task in self.table.groupby("task", sort=False):
            self._headings[y + heading / 2] = task_name(task)
            y = y + heading
            for (workload, recipe), cells in of_task.groupby(["workload", "recipe"], sort=False):
                places = cells.target.map(targets.index) + 0.5
                self.table.loc[cells.index, "y"] = y + places * tall / len(targets)
                added = [recipe] if several else []
                added += weak_scaling(cells)
                self._labels[y + tall / 2] = self._row_label(workload, added, lines)
                self._bands.append((y, y + tall))
                y += tall + gap

    def _marks_in_margin(self, axes: Axes) -> None:
        """Draw each warning mark, and the markers of the targets that it applies to."""

        def at(points: float) -> Transform:
            return offset_copy(axes.get_yaxis_transform(), self.figure, points, 0, "points")

        for _, group in self.table.groupby(["task", "workload", "recipe"], sort=False):
            y = group.y.mean()
            points = 3.0
            for mark, marked in group[group.mark != ""].groupby("mark"):
                text = f"{mark} all" if len(marked) == len(group) else mark
                axes.text(
                    1, y, text, transform=at(points), size=small_points(), va="center_baseline"
                )
                if len(marked) < len(group):  # so each target that it is for is shown
                    for target in marked.target:
                        points += 5
                        marker = Line2D([1], [y], transform=at(points + 4), clip_on=False)
                        marker.set(color=self.colours[target], marker=self.markers[target], ms=3)
                        axes.add_artist(marker)
                points += MARK_POINTS
