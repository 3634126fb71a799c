"""Tables for the terminal, with their notes under them, and a study's summary."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import tabulate

if TYPE_CHECKING:
    import pandas as pd

TERMINAL_COLUMNS = (
    "Workload",
    "Target",
    "Recipe",
    "Runs",
    "Samples/s",
    "Tokens/s",
    "Audio s/s",
    "Padding",
    "Speedup",
    "95% interval",
    "Verdict",
    "Note",
)
TEXT_COLUMNS = {
    "Workload",
    "Target",
    "Recipe",
    "Goal",
    "Verdict",
    "Note",
    "State",
    "Why",
    "Point",
    "Side",
    "Commit",
    "Operator",
    "Kind",
    "Fits",
    "Module",
}
OF_THE_BASELINE = "baseline: "


def summary(results: Path) -> str:
    from timetrial.publish.contenders import is_alone
    from timetrial.publish.shown import shown_table
    from timetrial.publish.tables import readable
    from timetrial.publish.text import sentences
    from timetrial.publish.text.operators import profile_sentences

    read = partial(shown_table, results, whole=True)
    speedup = read("speedup")
    tables = [readable.forecast_table(read("forecast"))]
    if (speedup.repeats > 0).any():
        rows = speedup[speedup.sweep == ""] if is_alone(speedup) else speedup
        measured = readable.speedup_table(rows)
        total = ["Total (s)"] if rows.samples_per_second[rows.repeats > 0].isna().any() else []
        measured = measured[[name for name in measured if name in (*TERMINAL_COLUMNS, *total)]]
        swept = readable.sweep_table(read("sweep"))
        tables = [measured, swept, readable.time_to_quality_table(read("time_to_quality")), *tables]
    parts = _with_footnotes([table for table in tables if not table.empty])
    causes = sentences.cause_sentences(speedup) + profile_sentences(
        read("operators"), read("profiles")
    )
    parts.append("\n".join(causes))
    parts.append("\n".join(sentences.headlines(results)))
    return "".join(f"\n{part}\n" for part in parts if part) + f"Report: {results / 'report.html'}"


def _with_footnotes(tables: Sequence["pd.DataFrame"]) -> list[str]:
    """Each table as text with numbers for its notes, and then the notes of all of them."""
    cells = [note for table in tables for note in table.get("Note", [""] * len(table))]
    marks, notes = footnotes(cells)
    parts = []
    for table in tables:
        marked = table.assign(Note=marks[: len(table)])
        marks = marks[len(table) :]
        parts.append(aligned(list(marked), marked.values.tolist()))
    return [*parts, "\n".join(notes)]


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table without its empty columns. It is never cut to the terminal's width."""
    columns = {name: cells for name, *cells in zip(header, *rows, strict=True) if any(cells)}
    sides = ["left" if name in TEXT_COLUMNS else "right" for name in columns]
    return tabulate(columns, "keys", "plain", colalign=sides, disable_numparse=True)


def footnotes(cells: Sequence[str]) -> tuple[list[str], list[str]]:
    """For each cell the numbers of its notes, and then a line for each different note.

    What a row notes about its baseline refers to the baseline's own note.
    """
    numbers: dict[str, int] = {}
    marks = []
    for cell in cells:
        own = []
        for text in filter(None, cell.split("; ")):
            note = text.removeprefix(OF_THE_BASELINE).removesuffix(", on both sides")
            number = numbers.setdefault(note, len(numbers) + 1)
            whose = OF_THE_BASELINE if text.startswith(OF_THE_BASELINE) else ""
            own.append(f"[{whose}{number}]")
        marks.append(" ".join(own))
    return marks, [f"[{number}] {note}" for note, number in numbers.items()]
