"""A figure for a two-column paper: a legend above its panels, a caption below, and its files."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from timetrial.common.files import write_atomically
from timetrial.common.messages import shortened
from timetrial.publish.drawing import labels
from timetrial.publish.drawing.theme import (
    GREY,
    characters,
    line_inches,
    small_points,
    stored_theme,
    target_looks,
    themed,
)
from timetrial.publish.tables import latex

COLUMN = 3.5  # inches: one column of an IEEE page
PAGE = 7.16  # inches: both columns
TALLEST = 8.4  # which leaves room for LaTeX's caption


class Page:
    """Make it, call `subplots`, draw with seaborn, and return `finish()`.

    The caption gains the doubts of the table's ratios or, without `ratios`, of its own values.
    `doubts_of` names another table to take them from.
    `legend` lists the entries to make room for, which are otherwise the targets.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        width: float,
        caption: str,
        *,
        xlabel: str = "",
        ratios: bool = False,
        legend: Iterable[str] | None = None,
        doubts_of: pd.DataFrame | None = None,
    ) -> None:
        self.table = table
        self.width = width
        self.xlabel = xlabel
        self.ratios = ratios
        drawn = table if doubts_of is None else doubts_of
        if set(drawn.get("repeats", ())) - {0, pd.NA} == {1}:
            caption += " Each value is from one run, so it has no interval."
        self.caption = caption + (labels.notes_for(drawn, ratios) if "doubts" in drawn else "")
        self.colours, self.markers = target_looks(table) if "baseline" in table else ({}, {})
        self.legend = list(self.colours if legend is None else legend)
        self.figure = Figure(layout="constrained")

    def subplots(self, height: float, *counts: int, **options: Any) -> Any:
        """As matplotlib's, for panels that are `height` inches tall together."""
        self.figure.set_size_inches(self.width, min(height, self.room) + self._around)
        return self.figure.subplots(*counts, **options)

    def finish(self) -> Figure:
        """Gather the legends of all panels above them, and add the caption."""
        found: dict[str, Any] = {}
        for axes in self.figure.axes:
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
                found.setdefault(label, handle)
            for artist in (*axes.lines, *axes.patches):  # matplotlib skips a name like "_x"
                if artist.get_label() in self.legend:
                    found.setdefault(str(artist.get_label()), artist)
            if own := axes.get_legend():
                own.remove()
            if self.xlabel:
                axes.set_xlabel("")
        if names := [name for name in dict.fromkeys([*self.legend, *found]) if name in found]:
            entries = [found[name] for name in names], list(map(self._entry, names))
            place = {"loc": "outside upper center", "ncols": self._columns(names)}
            self.figure.legend(*entries, handlelength=1.6, **place)  # type: ignore[call-overload]
        self.figure.supxlabel("\n".join(self._below), linespacing=1.2)  # as `line_inches` counts
        self.figure.set_label(self.caption)
        return self.figure

    def texts(self, column: str) -> list[str]:
        """For each row, the value as the tables round it, with its warnings."""
        return [labels.value_text(row, column) for row in self.table.itertuples()]

    @property
    def room(self) -> float:
        """The most inches that the panels can have."""
        return TALLEST - self._around

    @property
    def _around(self) -> float:
        rows = math.ceil(len(self.legend) / self._columns(self.legend))
        return 0.4 + rows * (line_inches() + 0.02) + len(self._below) * line_inches()

    @property
    def _below(self) -> list[str]:
        return _wrapped(self.xlabel, self.width) + _wrapped(self.caption, self.width)

    def _entry(self, name: str) -> str:
        is_compared = name in self.colours and len(self.colours) > 1
        is_baseline = is_compared and name in set(self.table.baseline)
        entry = f"{name} (baseline)" if is_baseline else name
        return shortened(entry, characters(self.width) - 8)

    def _columns(self, names: Iterable[str]) -> int:
        widest = max((len(self._entry(name)) for name in names), default=0)
        return max(1, characters(self.width) // (widest + 5))

    def _row_label(self, name: str, added: Iterable[str], lines: int) -> str:
        return labels.fitted(name, added, characters(1 if self.width <= COLUMN else 2.1), lines)


def _wrapped(text: str, width: float) -> list[str]:
    most = characters(1.15 * width)  # prose is narrower than names
    return [line for part in text.split("\n") for line in textwrap.wrap(part, most)]


def label_rows(axes: Axes, rows: Mapping[float, str], headings: Mapping[float, str]) -> None:
    axes.set_yticks([*rows, *headings], [*rows.values(), *headings.values()], linespacing=0.95)
    for label in axes.get_yticklabels()[len(rows) :]:
        label.set_fontweight("bold")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")
    axes.set_ylabel("")


def aside() -> dict[str, Any]:
    """The look of the words that explain a gap."""
    return {"color": GREY, "style": "italic", "size": small_points(), "in_layout": False}


def say_nothing_finished(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, "no result", transform=axes.transAxes, ha="center", **aside())


def save_figure(
    results: str | Path, name: str, draw: Callable[..., Figure], *tables: pd.DataFrame
) -> Figure:
    """Call `draw(*tables, width)` for a column and for a page, and save both in every format.

    The files hold no dates, so that the same tables give the same bytes.
    """
    folder = Path(results) / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    for stem, width in {f"{name}-column": COLUMN, name: PAGE}.items():
        with themed(results):
            figure = draw(*tables, width)
            caption = str(figure.get_label())
            if caption and not stored_theme(results).get("captions", True):
                _remove_caption(figure, caption)
            if engine := figure.get_layout_engine():  # or each format would be drawn twice
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(folder / f"{stem}.png")
            figure.savefig(folder / f"{stem}.svg", metadata={"Date": None, "Description": caption})
            figure.savefig(folder / f"{stem}.pdf", metadata={"CreationDate": None})
        label = f"fig:{Path(results).resolve().name}:{stem}"
        write_atomically(folder / f"{stem}.tex", latex.caption(caption or name, label))
    return figure


def _remove_caption(figure: Figure, caption: str) -> None:
    below = figure.get_supxlabel().split("\n")
    lines = _wrapped(caption, figure.get_figwidth())
    if below[-len(lines) :] == lines:
        figure.supxlabel("\n".join(below[: -len(lines)]))
        figure.set_figheight(figure.get_figheight() - len(lines) * line_inches())
