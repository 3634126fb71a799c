"""The words in a figure: names, rounded values, and the marks for gaps and doubts."""

import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd

from timetrial.common.messages import counted, listed, shortened
from timetrial.publish.contenders import MEAN
from timetrial.publish.text import doubts, wording

MARKS = {
    "M": "out of memory",
    "D": "diverged",
    "–": "not measured",
    "N": "not tried",
    "B": "no baseline",
    "O": "open entry",
}
MARK_OF_STATUS = {"oom": "M", "diverged": "D", "skipped": "N"}
MOST_NAMED = 8


def mark_of(row: Any, ratios: bool) -> str:
    """The row's sign of doubt, its key in MARKS, or "" if no warning applies."""
    has_value = pd.notna(row.speedup) if ratios else row.repeats
    if has_value:
        doubt = doubts.ratio_mark(row) if ratios else doubts.mark(row.own_doubts)
        return "O" if row.division == "open" else doubt
    if row.workload == MEAN:
        return ""
    if row.repeats:
        return "B"
    return MARK_OF_STATUS.get(getattr(row, "status", ""), "–")


def value_text(row: Any, column: str) -> str:
    """A value as the tables round it, with its warnings."""
    value = getattr(row, column)
    if pd.isna(value):
        return ""
    if column == "speedup":
        words = ["" if row.target == row.baseline else wording.ratio(row), doubts.ratio_mark(row)]
    else:
        words = [wording.number(value), doubts.mark(row.own_doubts)]
    if row.division == "open":
        words.append("(open)")
    return " ".join(filter(None, words))


def notes_for(table: pd.DataFrame, ratios: bool) -> str:
    """The lines of a caption that say what the means cover, what differs, and what is in doubt."""
    if not ratios:
        return doubts.key(table.own_doubts if "own_doubts" in table else table.doubts)
    known = table.dropna(subset="speedup")
    text = ""
    if "workloads" in known and known.workloads.notna().any():
        text += f" {_coverage(known.dropna(subset='workloads'))}"
    if "differences" in known:
        for row in (
            known[known.differences != ""].drop_duplicates("target", keep="last").itertuples()
        ):
            text += f"\n{row.target}: {wording.differences(row.differences)}"
    return text + doubts.ratio_key(known)


def _coverage(means: pd.DataFrame) -> str:
    if means.task.nunique() > 1 or means.task.iloc[0]:
        return "A task's mean covers the workloads that every target finished."
    most = int(means.workloads.max())
    fewer = [f"{r.workloads:.0f} for {r.target}" for r in means.itertuples() if r.workloads < most]
    exceptions = f", but {listed(fewer, MOST_NAMED)}" if fewer else ""
    return f"The mean covers {counted(most, 'workload')}{exceptions}."


def fitted(name: str, added: Iterable[str], most: int, lines: int) -> str:
    """Wrap "name (added)" to at most `lines` lines, shortening only the name."""
    text = ", ".join(added)
    ending = f" ({text})" if text else ""
    for length in range(len(name), 0, -1):
        wrapped = textwrap.wrap(shortened(name, max(length, 7)) + ending, most)
        if len(wrapped) <= lines or length <= 7:
            break
    return "\n".join(wrapped)
