"""numbers.tex: every result by name, for a paper's prose."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from timetrial.analysis.columns import COLUMNS, ROW_NAMES, column_types
from timetrial.analysis.tables import read_table
from timetrial.common.shares import percentage
from timetrial.publish.tables.latex import escaped
from timetrial.publish.text import wording

NOT_CITED = ("curves", "evaluations", "runs", "labels", "disturbed", "profiles", "operators")
MEANS = ("samples_per_second", "total_seconds", "throughput")
# These come from the row's own runs alone, so a doubt about the baseline does not touch them.
OWN = {
    "samples_per_second",
    "tokens_per_second",
    "total_seconds",
    "quality",
    "hours",
    "cost",
    "projected_samples_per_second",
    "projected_hours",
    "projected_cost",
    "spent_hours",
    "error",
    "seconds",
    "minutes",
    "samples",
    "seconds_per_sample",
    "audio_seconds_per_second",
    "padding_share",
    "peak_device_gib",
    "peak_host_gib",
    "throughput",
    *(f"{mean}_{end}" for mean in MEANS for end in ("low", "high", "interval")),
}
NOT_MEASURED = {"margin", "price_per_hour", "quality_target", "published_minutes", "job_length"}
# The shares, with the decimals that their tables give them.
PERCENTAGES = {
    **dict.fromkeys(["utilisation", "efficiency", "padding_share", "device_busy"], 0),
    **dict.fromkeys(["share", "error", "difference"], 1),
    **dict.fromkeys(["software_gain", "scaling_efficiency", "open_gain"], 1),
}
AMOUNTS = ("hours", "device_hours", "node_hours")
# Values with an interval, the prefix of its two columns, and the ratios that take the same digits.
INTERVALS = {
    "speedup": (
        "ci",
        "speedup_total",
        "speedup_compute",
        "speedup_kernels",
        "from_samples",
        "from_pace",
    ),
    "projected_speedup": ("projected_ci", "projected_speedup_total"),
    "break_even_price": ("break_even",),
    "cost_ratio": ("cost_ratio",),
    **{name: (name,) for name in ("hardware", "software", "combined", "efficiency", "equals")},
    **{name: (name,) for name in AMOUNTS},
}
UNITS = {"efficiency": "%", **dict.fromkeys(["break_even_price", "equals", *AMOUNTS], "")}
PREAMBLE = r"""% \result{NAME} gives a number below; with several studies, \result[STUDY]{NAME}.
\providecommand{\timetrialset}[2]{\expandafter\gdef\csname timetrial/\detokenize{#1}\endcsname{#2}}
% A number that is in doubt gets a star and a warning. Redefine this once your text says why.
\providecommand{\timetrialdoubt}[2]{%
  \textsuperscript{*}\PackageWarning{timetrial}{#1 is in doubt: #2}}
\providecommand{\result}[2][FIRST]{%
  \ifcsname timetrial/\detokenize{#1/#2}\endcsname\csname timetrial/\detokenize{#1/#2}\endcsname
    \ifcsname timetrial/\detokenize{#1/#2}/doubts\endcsname
      \timetrialdoubt{\detokenize{#2}}{\csname timetrial/\detokenize{#1/#2}/doubts\endcsname}\fi
  \else\PackageError{timetrial}{There is no result \detokenize{#2}}{numbers.tex lists them.}\fi}
"""


def numbers_file(study: str, results: Path) -> str:
    lines = (
        f"\\timetrialset{{{study}/{name}}}{{{escaped(text).replace(',', '{,}')}}}\n"
        for table in COLUMNS
        if table not in NOT_CITED
        for name, text in _of_table(read_table(results, table), table)
    )
    return PREAMBLE.replace("FIRST", study) + "".join(lines)


def row_names(frame: pd.DataFrame, table: str) -> list[str]:
    """A unique name for each row. An empty workload is `all`; other empty parts are dropped."""
    names: dict[str, None] = {}
    for _, row in frame[ROW_NAMES[table].split()].astype(str).iterrows():
        parts = (text or ("all" if column == "workload" else "") for column, text in row.items())
        name = first = "/".join(re.sub(r"[^A-Za-z0-9._+-]+", "-", part) for part in parts if part)
        number = 1
        while name in names:
            number += 1
            name = f"{first}/{number}"
        names[name] = None
    return list(names)


def _of_table(frame: pd.DataFrame, table: str) -> Iterator[tuple[str, str]]:
    kinds = {column: kind for column, kind in column_types(table).items() if kind != "str"}
    for name, row in zip(row_names(frame, table), frame.to_dict("records"), strict=True):
        known = {column: row[column] for column in kinds if pd.notna(row[column])}
        texts = {column: _plain(column, kinds[column], value) for column, value in known.items()}
        for column, (prefix, *alike) in INTERVALS.items():
            if column in known and (column != "hours" or "hours_low" in kinds):
                low = f"{prefix}_low"
                high = f"{prefix}_high"
                unit = UNITS.get(column, "×")
                write = wording.supported(known[column], known.get(low), known.get(high), unit)
                texts |= {each: write(known[each]) for each in (column, low, high) if each in known}
                texts |= {each: write(known[each], 2) for each in alike if each in known}
                texts = {key: text.removesuffix("×") for key, text in texts.items()}
                if low in known:
                    texts[f"{column}_interval"] = f"{texts[low].removesuffix('%')}–{texts[high]}"
        for mean in (mean for mean in MEANS if f"{mean}_low" in known):
            texts[f"{mean}_interval"] = f"{texts[f'{mean}_low']}–{texts[f'{mean}_high']}"
        for column in {"quality", "quality_target"} & set(known):
            texts[column] = wording.score(row["quality_metric"], known[column])
        if table == "forecast" and "share" in known:  # a setting, not a measurement
            texts["share"] = percentage(known["share"])
        texts |= {"verdict": row["verdict"]} if row.get("verdict") else {}
        for column, text in texts.items():
            yield f"{table}/{name}/{column}", text
            doubts = row.get("own_doubts" if column in OWN else "doubts", row.get("doubts"))
            if doubts and kinds.get(column) != "Int64" and column not in NOT_MEASURED:
                yield f"{table}/{name}/{column}/doubts", doubts


def _plain(column: str, kind: str, value: Any) -> str:
    if column == "job_length":
        return f"{value:,.15g}"
    if column in PERCENTAGES:
        return wording.percent(value, PERCENTAGES[column])
    is_whole = kind == "Int64" or column == "samples"
    return wording.whole(value) if is_whole else wording.number(value)
