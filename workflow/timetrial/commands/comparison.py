"""The answer of `timetrial compare`: for the terminal, for a pull request, as CSV, and for CI."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from timetrial.analysis.doubts import Doubt, doubt_columns
from timetrial.analysis.gate import gate
from timetrial.analysis.statistics import Ratio, geometric_mean, verdict
from timetrial.analysis.tables import as_csv
from timetrial.common.files import write_output
from timetrial.common.messages import counted
from timetrial.common.shares import percentage
from timetrial.pipeline.terminal_tables import aligned
from timetrial.publish.documents import as_markdown, markdown_table
from timetrial.publish.text import wording
from timetrial.publish.text.claims import claim

EXIT_CODES = {"passed": 0, "failed": 3, "undecided": 4}
INTERRUPTED = 130  # as shells report Ctrl-C
DIGITS = 4  # a gate may turn on a difference of a percent
# Public, as the tables' columns are.
COLUMNS = (
    "side baseline speedup ci_low ci_high verdict repeats baseline_repeats margin gate unit "
    "throughput baseline_throughput seconds baseline_seconds steps commit baseline_commit "
    "comparable doubts note"
)


@dataclass
class Side:
    label: str
    speeds: list[float]  # one for each finished run
    seconds: float | None  # of the timed steps, on average
    commit: str = ""
    ratio: Ratio | None = None  # to the first side
    doubts: list[Doubt] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    sides: list[Side]
    unit: str
    steps: int | None
    notes: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # sentences on why the sides differ
    more_runs: str = "Add runs to both sides"  # the advice if the runs cannot tell
    is_interrupted: bool = False


@dataclass(frozen=True)
class Wishes:
    margin: float
    limit: float | None  # of --fail-if-slower
    csv: Path | None
    markdown: Path | None


def conclude(comparison: Comparison, wishes: Wishes, folder: Path | None = None) -> int:
    """Print and save the answer, and return the exit status."""
    rows = pd.DataFrame(_rows(comparison, wishes), columns=COLUMNS.split())
    table = _table(comparison, rows)
    sentences = [_sentence(row, comparison, wishes.limit) for row in rows.itertuples()]
    sentences += comparison.causes
    if comparison.is_interrupted:
        sentences.insert(0, "Interrupted. These are the runs that had finished.")
    notes = _notes(comparison)
    print(f"\n{aligned(list(table), table.values.tolist())}\n")
    print(*sentences, *(f"Note: {note}." for note in notes), sep="\n")

    steps = f", over {counted(comparison.steps, 'step')}" if comparison.steps else ""
    parts = [*map(as_markdown, sentences), markdown_table(table, f"Training speed{steps}")]
    summary = "\n\n".join(parts) + "\n" + "".join(f"- Note: {as_markdown(n)}.\n" for n in notes)
    if folder:
        write_output(folder / "summary.md", summary)
        write_output(folder / "compare.csv", as_csv(rows))
    if wishes.markdown:
        write_output(wishes.markdown, summary)
    if wishes.csv:
        write_output(wishes.csv, as_csv(rows))
    if comparison.is_interrupted:
        return INTERRUPTED
    outcomes = set(rows.gate)
    if "failed" in outcomes:
        return EXIT_CODES["failed"]
    if rows.speedup.isna().any():
        return 1
    return EXIT_CODES["undecided" if "undecided" in outcomes else "passed"]


def _rows(comparison: Comparison, wishes: Wishes) -> list[dict[str, Any]]:
    base, *others = comparison.sides
    rows = []
    for side in others:
        row: dict[str, Any] = {
            "side": side.label,
            "baseline": base.label,
            "verdict": "",
            "gate": "",
        }
        row |= {"margin": wishes.margin, "unit": comparison.unit, "steps": comparison.steps}
        for prefix, each in (("", side), ("baseline_", base)):
            row[f"{prefix}repeats"] = len(each.speeds)
            row[f"{prefix}throughput"] = geometric_mean(each.speeds)
            row[f"{prefix}seconds"] = each.seconds
            row[f"{prefix}commit"] = each.commit
        if side.ratio:
            row |= side.ratio.named("speedup", "ci")
            row["verdict"] = verdict(side.ratio, wishes.margin)
        if side.ratio and wishes.limit is not None and not comparison.is_interrupted:
            is_miscounted = any(doubt.kind == "different counting" for doubt in side.doubts)
            row["gate"] = "undecided" if is_miscounted else gate(side.ratio, wishes.limit)
        rows.append(row | doubt_columns(side.doubts, side.remarks, is_ratio=bool(side.ratio)))
    return rows


def _table(comparison: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    sides = comparison.sides
    ratios = list(rows.itertuples())
    columns = {
        "Side": [side.label for side in sides],
        "Commit": [re.sub(r"(?<=^\w{10})\w+", "", side.commit) for side in sides],
        "Runs": [str(len(side.speeds)) for side in sides],
        "Seconds": [f"{side.seconds:,.3f}" if side.seconds else wording.MISSING for side in sides],
        f"{comparison.unit.capitalize()}/s": [
            wording.number(geometric_mean(s.speeds)) for s in sides
        ],
        "Speedup": ["baseline", *(wording.ratio(row, digits=DIGITS) for row in ratios)],
        "95% interval": [wording.MISSING, *(wording.interval(row, DIGITS) for row in ratios)],
        "Verdict": ["", *rows.verdict],
    }
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})


def _sentence(row: Any, comparison: Comparison, limit: float | None) -> str:
    if pd.isna(row.speedup):
        failed = row.side if row.baseline_repeats else row.baseline
        return f"There is no speedup of {row.side}, since no run of {failed} finished."
    text = claim(row, f"{row.side} trains", f"as fast as {row.baseline}", DIGITS)
    if row.comparable == "false":
        text += ", but the runs were not like for like"
    if comparison.is_interrupted:
        return f"{text}."
    if limit is None:
        return f"{text}. {comparison.more_runs}." if row.verdict == "inconclusive" else f"{text}."
    slower = f"over {percentage(limit)} slower" if limit else "slower"
    endings = {
        "passed": f"Passed: it is surely not {slower}.",
        "failed": f"Failed: it is surely {slower}.",
        "undecided": f"The runs cannot tell whether it is {slower}. {comparison.more_runs}.",
    }
    return f"{text}. {endings[row.gate]}"


def _notes(comparison: Comparison) -> list[str]:
    """Each note once, with its sides unless it is about all."""
    sides = comparison.sides
    notes = []
    for remark in dict.fromkeys(remark for side in sides for remark in side.remarks):
        labels = [side.label for side in sides if remark in side.remarks]
        notes.append(remark if len(labels) == len(sides) else f"{', '.join(labels)}: {remark}")
    for note in dict.fromkeys(doubt.note for side in sides[1:] for doubt in side.doubts):
        labels = [side.label for side in sides[1:] if note in (d.note for d in side.doubts)]
        notes.append(note if len(labels) == len(sides) - 1 else f"{', '.join(labels)}: {note}")
    return [*notes, *comparison.notes]
