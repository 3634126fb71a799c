"""The figure of Graphcore's comparison."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from timetrial.analysis.external.graphcore import DGX, NEW, OLD
from timetrial.publish.style import COLOURS, COLUMN, GREY, PAGE, Frame
from timetrial.publish.tables.others import BENCHMARKS
from timetrial.publish.text.wording import number

OPEN: dict[str, Any] = {"facecolor": "white", "edgecolor": COLOURS[0], "hatch": "////"}


def graphcore_figure(graphcore: pd.DataFrame, width: float = PAGE) -> Figure:
    handles = [
        Patch(color=COLOURS[0], label=f"{NEW}, closed"),
        Patch(**OPEN, label=f"{NEW}, open"),
        Line2D([], [], color="black", marker="|", linestyle="", label=OLD),
    ]
    down = 4 if width <= COLUMN else 2
    frame = Frame(width, handles, "Published in MLPerf Training; not measured here")
    figure = frame.figure(1.7 * down)
    *upper, efficiency, hosts = figure.subplots(down, 4 // down).flat
    for axes, (name, rows) in zip(upper, graphcore.groupby("benchmark", sort=False), strict=True):
        _times(axes, rows)
        axes.set_title(BENCHMARKS[name])
    ipus = graphcore[graphcore.system != DGX]
    pods = ipus.groupby(["benchmark", "division"], sort=False)
    for ((name, division), rows), colour, marker in zip(pods, COLOURS[1:], "oD^", strict=False):
        look = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1}
        look |= {"label": f"{BENCHMARKS[name]}, {division}"}
        look |= {"linestyle": "--" if division == "open" else "-"}
        efficiency.plot(rows.accelerators, rows.scaling_efficiency * 100, **look)
        hosts.plot(rows.accelerators, rows.accelerators_per_cpu, **look)
    dgx = graphcore[graphcore.system == DGX].accelerators_per_cpu.iloc[0]
    hosts.axhline(dgx, color=GREY, linewidth=1, linestyle=":", label=DGX)
    counts = sorted(set(ipus.accelerators))
    titles = {efficiency: "Scale-out efficiency (%)", hosts: "Accelerators for each host CPU"}
    for axes, title in titles.items():
        axes.set(xscale="log", xlabel="IPUs (log scale)", title=title, ylim=(0, None))
        axes.set_xticks(counts, list(map(str, counts)))
        axes.minorticks_off()
        axes.grid()
    efficiency.legend(loc="lower left")
    hosts.legend(handles=hosts.lines[-1:], loc="upper left")
    return figure


def _times(axes: Axes, rows: pd.DataFrame) -> None:
    for y, row in enumerate(rows.itertuples()):
        closed = {"color": GREY if row.system == DGX else COLOURS[0]}
        axes.barh(y, row.minutes, 0.65, **(OPEN if row.division == "open" else closed))
        axes.plot(row.previous_minutes, y, "|", color="black", markersize=9)
        axes.text(1.01, y, number(row.minutes), transform=axes.get_yaxis_transform(), va="center")
    names = [r.system + (" (open)" if r.division == "open" else "") for r in rows.itertuples()]
    axes.set_yticks(range(len(rows)), names)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel("Minutes to train (lower is faster)")
    axes.grid(axis="x")
