"""The answer of `timetrial compare`: for the terminal, for a pull request, as CSV, and for CI."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from timetrial.analysis.coverage import PART
from timetrial.analysis.doubts import Doubt, doubt_columns
from timetrial.analysis.gate import Obstacle, gate
from timetrial.analysis.statistics import Ratio, geometric_mean, verdict
from timetrial.analysis.tables import as_csv
from timetrial.commands.typed_command import INTERRUPTED
from timetrial.common.files import write_output
from timetrial.common.messages import counted
from timetrial.common.shares import percentage
from timetrial.publish.documents import as_markdown, markdown_table
from timetrial.publish.text import wording
from timetrial.publish.text.actions import actions_for, worth_saying
from timetrial.publish.text.claims import claim
from timetrial.publish.text.coverage import coverage
from timetrial.running.terminal import answer, marks_for

EXIT_CODES = {"passed": 0, "failed": 3, "undecided": 4}
DIGITS = 4  # a gate may turn on a difference of a percent
# Public, as the tables' columns are.
COLUMNS = (
    "side baseline speedup ci_low ci_high verdict repeats baseline_repeats margin gate unit "
    "throughput baseline_throughput seconds baseline_seconds steps commit baseline_commit "
    "comparable doubts note timed_steps epoch_steps epoch_end_seconds baseline_epoch_end_seconds"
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
    failure: str = ""  # why some of its runs gave no speed
    coverage: dict[str, Any] = field(default_factory=dict)  # the columns on what was timed
    obstacle: Obstacle | None = None


@dataclass
class Comparison:
    sides: list[Side]
    unit: str
    steps: int | None
    notes: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # sentences on why the sides differ
    more_runs: str = "Add runs to both sides"  # the advice if the runs cannot tell
    covered: str = ""  # what the timing covers, if the sides' columns do not say it
    is_interrupted: bool = False
    is_out_of_time: bool = False


@dataclass(frozen=True)
class Wishes:
    margin: float
    limit: float | None  # of --fail-if-slower
    csv: Path | None
    markdown: Path | None
    seconds: float | None = None  # of --time-limit


def conclude(comparison: Comparison, wishes: Wishes, folder: Path | None = None) -> int:
    """Print and save the answer, and return the exit status."""
    rows = pd.DataFrame(_rows(comparison, wishes), columns=COLUMNS.split())
    table = _table(comparison, rows)
    pairs = zip(rows.itertuples(), comparison.sides[1:], strict=True)
    sentences = [_sentence(row, side, comparison, wishes.limit) for row, side in pairs]
    sentences += [*_coverage(comparison), *comparison.causes]
    if comparison.is_interrupted:
        sentences.insert(0, "Interrupted. These are the runs that had finished.")
    if comparison.is_out_of_time:
        sentences.insert(0, "The time limit was reached. These are the runs that had finished.")
    notes = _notes(comparison)
    print(_for_the_terminal(comparison, table, sentences, rows, folder))

    steps = f", over {counted(comparison.steps, 'step')}" if comparison.steps else ""
    sentences += _to_settle(comparison, rows)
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
        return out_of_time(wishes) if comparison.is_out_of_time else 1
    return EXIT_CODES["undecided" if "undecided" in outcomes else "passed"]


def out_of_time(wishes: Wishes) -> int:
    """The exit status if the time limit left a side without a run."""
    return 1 if wishes.limit is None else EXIT_CODES["undecided"]


def _for_the_terminal(
    comparison: Comparison,
    table: pd.DataFrame,
    sentences: list[str],
    rows: pd.DataFrame,
    folder: Path | None,
) -> str:
    """Where there is a summary to hold the notes, only the kinds of doubt are printed."""
    of_sides = [worth_saying(doubt.kind for doubt in side.doubts) for side in comparison.sides]
    of_sides[0] = []  # the doubts about a ratio include those about the first side
    kinds = list(dict.fromkeys(kind for each in of_sides for kind in each))
    marked = table.assign(Doubts=marks_for(kinds, of_sides))
    actions = [*_to_settle(comparison, rows), *actions_for(kinds if folder else [])]
    notes = comparison.notes if folder else _notes(comparison)
    failures = [f"{side.label}: {side.failure}." for side in comparison.sides if side.failure]
    lines = [*sentences, *failures, *(f"Note: {note}." for note in notes)]
    last_line = f"Records and notes: {folder / 'summary.md'}" if folder else ""
    return answer(marked, kinds, lines, actions, last_line).rstrip()


def _to_settle(comparison: Comparison, rows: pd.DataFrame) -> list[str]:
    is_gate = (rows.gate != "").any()
    is_open = (rows.gate == "undecided") if is_gate else (rows.verdict == "inconclusive")
    if is_gate:  # more runs remove no obstacle
        is_open &= pd.Series([not side.obstacle for side in comparison.sides[1:]])
    return [f"{comparison.more_runs}."] if is_open.any() and not comparison.is_interrupted else []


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
            row["gate"] = gate(side.ratio, wishes.limit, side.obstacle)
        row |= side.coverage | {
            "baseline_epoch_end_seconds": base.coverage.get("epoch_end_seconds")
        }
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


def _coverage(comparison: Comparison) -> list[str]:
    of_sides = [side.coverage for side in comparison.sides if side.coverage.get("timed_steps")]
    if not of_sides:
        return []
    return [f"The timing covers {comparison.covered or coverage(pd.DataFrame(of_sides))}."]


def _sentence(row: Any, side: Side, comparison: Comparison, limit: float | None) -> str:
    if pd.isna(row.speedup):
        failed = row.side if row.baseline_repeats else row.baseline
        return f"There is no speedup of {row.side}, since no run of {failed} finished."
    text = claim(row, f"{row.side} trains", f"as fast as {row.baseline}", DIGITS)
    if row.comparable == "false":
        text += ", but the runs were not like for like"
    if comparison.is_interrupted or limit is None:
        return f"{text}."
    slower = f"over {percentage(limit)} slower" if limit else "slower"
    scope = " in the timed steps" if any(doubt.kind == PART for doubt in side.doubts) else ""
    why = f": {side.obstacle.reason}" if side.obstacle else ""
    endings = {
        "passed": f"Passed: it is surely not {slower}{scope}.",
        "failed": f"Failed: it is surely {slower}.",
        "undecided": f"The runs cannot tell whether it is {slower}{why}.",
    }
    return f"{text}. {endings[row.gate]}"


def _notes(comparison: Comparison) -> list[str]:
    """Each note once, with its sides unless it is about all."""
    sides = comparison.sides
    notes = []
    for remark in dict.fromkeys(remark for side in sides for remark in side.remarks):
        labels = [side.label for side in sides if remark in side.remarks]
        notes.append(remark if len(labels) == len(sides) else f"{', '.join(labels)}: {remark}")
    for note in dict.fromkeys(doubt.text for side in sides[1:] for doubt in side.doubts):
        labels = [side.label for side in sides[1:] if note in (d.text for d in side.doubts)]
        notes.append(note if len(labels) == len(sides) - 1 else f"{', '.join(labels)}: {note}")
    return [*notes, *comparison.notes]
