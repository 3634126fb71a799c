"""One look for all figures, and how they are saved."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from timetrial.common.messages import shortened

COLUMN, PAGE = 3.5, 7.16  # inches: one and both columns of an IEEE page
TALLEST = 8.4  # which leaves room for a caption
LINE = 0.135  # of text
CHARACTERS_PER_INCH = 17
SMALL = 7  # points; nothing is smaller
GREY = "#6b6b6b"
# Okabe and Ito's palette, which readers with colour blindness can tell apart. In greyscale, the
# markers tell the targets apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "oD^vPX*p"

# No dates and no random ids, so that the same tables give the same files.
FORMATS: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
SETTINGS: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib; the first is Times
    "font.size": 8,
    "text.parse_math": False,  # a label may hold a $
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.labelsize": 8,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.borderaxespad": 0.1,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    "svg.hashsalt": "timetrial",
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")},
}


class Look(NamedTuple):
    colour: str
    marker: str
    label: str


def paper_style() -> AbstractContextManager[None]:
    """Apply our style on top of matplotlib's defaults, ignoring the user's own settings."""
    return matplotlib.style.context(["default", SETTINGS])


def target_looks(speedup: pd.DataFrame) -> dict[str, Look]:
    """Give each target a colour and marker, the same in every figure. The baseline is grey."""
    baseline, targets = speedup.baseline.iloc[0], list(speedup.target.unique())
    others = [target for target in targets if target != baseline]
    looks = {each.label: each for each in map(Look, cycle(COLOURS), cycle(MARKERS), others)}
    looks[baseline] = Look(GREY, "s", f"{baseline} (baseline)")
    return {target: looks[target] for target in targets}


def target_handles(looks: Mapping[str, Look]) -> list[Artist]:
    return [
        Line2D([], [], color=c, marker=m, markersize=4, label=name) for c, m, name in looks.values()
    ]


class Frame(NamedTuple):
    """What surrounds a figure's panels: a legend above them, and a caption below."""

    width: float
    handles: Sequence[Artist]
    caption: str

    @property
    def room(self) -> float:
        """The most inches that the panels can have."""
        return TALLEST - self._around

    def figure(self, inches: float) -> Figure:
        figure = Figure(figsize=(self.width, inches + self._around), layout="constrained")
        if self.handles:
            legend = self.handles, self._labels
            figure.legend(
                *legend, loc="outside upper center", ncols=self._columns, handlelength=1.6
            )
        figure.supxlabel("\n".join(self._lines))
        return figure

    @property
    def _labels(self) -> list[str]:
        most = characters(self.width) - 8
        return [shortened(str(handle.get_label()), most) for handle in self.handles]

    @property
    def _columns(self) -> int:
        return max(1, characters(self.width) // (max(map(len, self._labels), default=0) + 5))

    @property
    def _lines(self) -> list[str]:
        most = characters(1.15 * self.width)  # prose is narrower than names
        return [line for part in self.caption.split("\n") for line in textwrap.wrap(part, most)]

    @property
    def _around(self) -> float:
        rows = math.ceil(len(self.handles) / self._columns)
        return 0.4 + rows * (LINE + 0.02) + len(self._lines) * LINE


def characters(inches: float) -> int:
    return round(inches * CHARACTERS_PER_INCH)


def fitted(name: str, added: Iterable[str], most: int, lines: int) -> str:
    """Wrap "name (added)" to at most `lines` lines, shortening only the name."""
    ending = f" ({text})" if (text := ", ".join(added)) else ""
    for length in range(len(name), 0, -1):
        wrapped = textwrap.wrap(shortened(name, max(length, 7)) + ending, most)
        if len(wrapped) <= lines or length <= 7:
            break
    return "\n".join(wrapped)


def row_label(name: str, added: Iterable[str], width: float, lines: int) -> str:
    return fitted(name, added, 17 if width <= COLUMN else 36, lines)


def label_rows(axes: Axes, rows: Mapping[float, str], headings: Mapping[float, str]) -> None:
    axes.set_yticks([*rows, *headings], [*rows.values(), *headings.values()], linespacing=0.95)
    for label in axes.get_yticklabels()[len(rows) :]:
        label.set_fontweight("bold")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def say_nothing_finished(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    text = "no finished run"
    axes.text(0.5, 0.5, text, color=GREY, style="italic", ha="center", size=SMALL, in_layout=False)


def save_figure(
    results: str | Path, name: str, draw: Callable[..., Figure], *tables: pd.DataFrame
) -> Figure:
    """Call `draw(*tables, width)` for a column and for a page, and save both in every format."""
    folder = Path(results) / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    for ending, width in {"-column": COLUMN, "": PAGE}.items():
        with paper_style():
            figure = draw(*tables, width)
            for suffix, metadata in FORMATS.items():
                figure.savefig(folder / f"{name}{ending}.{suffix}", metadata=metadata)
                figure.set_layout_engine("none")  # laying out takes most of the time
    return figure
