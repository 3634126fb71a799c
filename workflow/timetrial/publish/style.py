"""One look for all figures, and how they are saved."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

WIDTH = 7.16  # inches: both columns of an IEEE page
GREY = "#6b6b6b"
# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "oD^vPX*p"
LEGEND_CHARACTERS = 100  # what fits across the figure

# No dates and no random ids, so that the same tables give the same files.
FORMATS: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "svg.hashsalt": "timetrial",
}


class Look(NamedTuple):
    colour: str
    marker: str
    label: str


def target_looks(speedup: pd.DataFrame) -> dict[str, Look]:
    """The baseline comes first, in grey. A target keeps its look in every figure."""
    baseline = speedup.baseline.iloc[0]
    others = [target for target in speedup.target.unique() if target != baseline]
    looks = map(Look, cycle(COLOURS), cycle(MARKERS), others)
    return {
        baseline: Look(GREY, "s", f"{baseline} (baseline)"),
        **{each.label: each for each in looks},
    }


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def add_legend(figure: Figure, looks: Mapping[str, Look], extra: Iterable[Line2D] = ()) -> None:
    handles = [
        *(
            Line2D([], [], color=c, marker=m, markersize=4, label=name)
            for c, m, name in looks.values()
        ),
        *extra,
    ]
    widest = max(len(str(handle.get_label())) for handle in handles)
    columns = max(1, LEGEND_CHARACTERS // (widest + 8))
    figure.legend(handles=handles, loc="outside upper center", ncols=columns)


def say_nothing_finished(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, "no finished run", color=GREY, style="italic", ha="center")


def save_figure(figure: Figure, results: str | Path, name: str) -> Figure:
    folder = Path(results) / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(SETTINGS):
        for suffix, metadata in FORMATS.items():
            figure.savefig(folder / f"{name}.{suffix}", metadata=metadata)
    return figure
