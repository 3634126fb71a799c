"""Lay out tables and answers for the terminal."""

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabulate import tabulate

from timetrial.common.messages import counted, shortened

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 120
MOST_ACTIONS = 3
SHORTEST_NAME = 12
NAME_COLUMNS = ("Workload", "Target", "Recipe", "Point", "Side")
TEXT_COLUMNS = {
    "Workload",
    "Target",
    "Recipe",
    "Goal",
    "Verdict",
    "Note",
    "Doubts",
    "State",
    "Why",
    "Point",
    "Side",
    "Commit",
    "Operator",
    "Kind",
    "Fits",
    "Module",
    "Change",
}


def answer(
    table: "pd.DataFrame",
    doubts: Sequence[str],
    headlines: Sequence[str],
    actions: Sequence[str],
    last_line: str,
    most_rows: int | None = None,
) -> str:
    """The end of a command's output. `doubts` are the kinds that the table's marks stand for."""
    shown = table[:most_rows]
    lines = ["", _within_the_width(shown)] if len(shown) else []
    if len(shown) < len(table):
        lines.append(f"The report has {counted(len(table) - len(shown), 'more row')}.")
    if doubts:
        key = ", ".join(f"[{number}] {kind}" for number, kind in enumerate(doubts, 1))
        lines.append(wrapped(f"Doubts: {key}."))
    lines += ["", *map(wrapped, headlines)]
    lines += [wrapped(f"- {action}") for action in list(dict.fromkeys(actions))[:MOST_ACTIONS]]
    return "\n".join([*lines, last_line])


def marks_for(kinds: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """For each row, the numbers of its entries among all kinds."""
    numbers = (sorted(kinds.index(kind) + 1 for kind in row) for row in rows)
    return [f"[{','.join(map(str, each))}]" if each else "" for each in numbers]


def footnotes(rows: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """For each row the numbers of its notes, and then a line for each different note."""
    notes = list(dict.fromkeys(note for row in rows for note in row))
    return marks_for(notes, rows), [f"[{number}] {note}" for number, note in enumerate(notes, 1)]


def wrapped(text: str) -> str:
    """Break after a clause where that is possible, so that a phrase can be searched for."""
    lines = [""]
    for clause in re.split(r"(?<=[.:;,]) | (?=\()", text):
        if len(lines[-1]) + len(clause) < WIDTH:
            lines[-1] += f" {clause}" if lines[-1] else clause
        else:
            indent = "  " if lines[-1] else ""
            lines += textwrap.wrap(clause, WIDTH, initial_indent=indent, subsequent_indent="  ")
    return "\n".join(filter(None, lines))


def _within_the_width(table: "pd.DataFrame") -> str:
    """Shorten the longest names until the table fits."""
    names = [name for name in NAME_COLUMNS if name in table]
    for most in range(WIDTH, SHORTEST_NAME - 1, -4):
        short = {name: [shortened(cell, most) for cell in table[name]] for name in names}
        text = aligned(list(table), table.assign(**short).values.tolist())
        if max(map(len, text.splitlines())) <= WIDTH:
            break
    return text


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table without its empty columns."""
    columns = {name: cells for name, *cells in zip(header, *rows, strict=True) if any(cells)}
    sides = ["left" if name in TEXT_COLUMNS else "right" for name in columns]
    return tabulate(columns, "keys", "plain", colalign=sides, disable_numparse=True)
