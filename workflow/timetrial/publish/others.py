"""What others published, as tables and as the figure of Graphcore's comparison."""

from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from timetrial.analysis.graphcore import DGX, NEW, OLD
from timetrial.publish.readable import Columns, text_table
from timetrial.publish.style import COLOURS, GREY, SETTINGS, new_figure
from timetrial.publish.wording import MISSING, number, percent, times, whole

BENCHMARKS = {"resnet": "ResNet-50", "bert": "BERT", "efficientnet-b4": "EfficientNet-B4"}
QUANTITIES = {
    "minutes": "minutes to train",
    "software_gain": f"time saved since {OLD}",
    "accelerators_per_cpu": "accelerators for each host CPU",
}
VERDICTS = {"true": "yes", "false": "no: the logs do not give this", "": "outside MLPerf: no logs"}
OPEN: dict[str, Any] = {"facecolor": "white", "edgecolor": COLOURS[0], "hatch": "////"}


def published_table(published: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Source": lambda row: row.source,
        "Round": lambda row: row.round,
        "System": lambda row: row.system,
        "Benchmark": lambda row: row.benchmark,
        "Division": lambda row: row.division,
        "Accelerators": lambda row: whole(row.accelerators),
        "Host CPUs": lambda row: whole(row.host_cpus),
        "Runs": lambda row: whole(row.runs),
        "Published minutes": lambda row: number(row.minutes),
        "Note": lambda row: row.note,
    }
    return text_table(published, columns)


def graphcore_table(graphcore: pd.DataFrame) -> pd.DataFrame:
    columns: Columns = {
        "Benchmark": lambda row: BENCHMARKS[row.benchmark],
        "System": lambda row: row.system,
        "Division": lambda row: row.division,
        "Published minutes": lambda row: number(row.minutes),
        "Over DGX": lambda row: MISSING if row.system == DGX else times(row.over_dgx),
        "Efficiency": lambda row: percent(row.scaling_efficiency),
        "Saved by software": lambda row: _tenths(row.software_gain),
        "Saved by open": lambda row: _tenths(row.open_gain),
        "Accelerators a CPU": lambda row: whole(row.accelerators_per_cpu),
    }
    return text_table(graphcore, columns)


def announced_table(announced: pd.DataFrame) -> pd.DataFrame:
    def recomputed(row: Any) -> str:
        if pd.isna(row.recomputed) or row.quantity == "software_gain":
            return _tenths(row.recomputed)
        return f"{row.recomputed:.4g}"

    columns: Columns = {
        "Benchmark": lambda row: BENCHMARKS[row.benchmark],
        "System": lambda row: row.system,
        "Division": lambda row: row.division,
        "Figure": lambda row: QUANTITIES[row.quantity],
        "Announced": lambda r: (
            percent(r.announced) if r.quantity == "software_gain" else f"{r.announced:g}"
        ),
        "Recomputed": recomputed,
        "Reproduced": lambda row: VERDICTS[row.reproduced],
    }
    return text_table(announced, columns)


@mpl.rc_context(SETTINGS)
def graphcore_figure(graphcore: pd.DataFrame) -> Figure:
    figure = new_figure(4.6)
    (*upper,), (efficiency, hosts) = figure.subplots(2, 2)
    for axes, (benchmark, rows) in zip(
        upper, graphcore.groupby("benchmark", sort=False), strict=True
    ):
        _times(axes, rows)
        axes.set_title(BENCHMARKS[benchmark])
    pods = graphcore[graphcore.system != DGX].groupby(["benchmark", "division"], sort=False)
    for ((benchmark, division), rows), colour, marker in zip(
        pods, COLOURS[1:], "oD^", strict=False
    ):
        look = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1}
        look |= {"label": f"{BENCHMARKS[benchmark]}, {division}"}
        look |= {"linestyle": "--" if division == "open" else "-"}
        efficiency.plot(rows.accelerators, rows.scaling_efficiency * 100, **look)
        hosts.plot(rows.accelerators, rows.accelerators_per_cpu, **look)
    dgx = graphcore[graphcore.system == DGX].accelerators_per_cpu.iloc[0]
    hosts.axhline(dgx, color=GREY, linewidth=1, linestyle=":", label=DGX)
    counts = sorted(set(graphcore.accelerators[graphcore.system != DGX]))
    for axes, title in [
        (efficiency, "Scale-out efficiency (%)"),
        (hosts, "Accelerators for each host CPU"),
    ]:
        axes.set(xscale="log", xlabel="IPUs (log scale)", title=title, ylim=(0, None))
        axes.set_xticks(counts, list(map(str, counts)))
        axes.minorticks_off()
        axes.grid()
    efficiency.legend(loc="lower left")
    hosts.legend(handles=hosts.lines[-1:], loc="upper left")
    handles = [
        Patch(color=COLOURS[0], label=f"{NEW}, closed"),
        Patch(**OPEN, label=f"{NEW}, open"),
        Line2D([], [], color="black", marker="|", linestyle="", label=OLD),
    ]
    title = "Published in MLPerf Training; not measured here"
    figure.legend(handles=handles, loc="outside upper center", ncols=3, title=title)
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


def _tenths(share: Any) -> str:
    return MISSING if pd.isna(share) else f"{share:.1%}"
