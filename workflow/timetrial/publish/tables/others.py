"""What others published, as tables."""

from typing import Any

import pandas as pd

from timetrial.analysis.external.graphcore import DGX, OLD
from timetrial.analysis.rounding import times
from timetrial.publish.tables.readable import Columns, text_table
from timetrial.publish.text.wording import MISSING, number, percent, whole

BENCHMARKS = {"resnet": "ResNet-50", "bert": "BERT", "efficientnet-b4": "EfficientNet-B4"}
QUANTITIES = {
    "minutes": "minutes to train",
    "software_gain": f"time saved since {OLD}",
    "accelerators_per_cpu": "accelerators for each host CPU",
}
REPRODUCED = {
    "true": "yes",
    "false": "no: the logs do not give this",
    "": "outside MLPerf: no logs",
}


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
        "Reproduced": lambda row: REPRODUCED[row.reproduced],
    }
    return text_table(announced, columns)


def _tenths(share: Any) -> str:
    return MISSING if pd.isna(share) else f"{share:.1%}"
