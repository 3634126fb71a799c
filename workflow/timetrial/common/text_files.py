"""Text, CSV and JSONL files, as programs and people save them."""

import codecs
import csv
import io
import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timetrial.common.errors import InputError

DELIMITERS = "\t;,|"  # a tie goes to the earlier one, since a cell may hold the later ones
SNIFFED_CHARACTERS = 2**16
UNQUOTED = "\t|"  # files with these delimiters often have bare quotation marks
LONGEST_CELL = 2**30  # the csv module's own limit is shorter than some articles
END = "end"  # a last line, which an open quotation mark takes in
NEVER_CLOSED = "a quoted cell never ends. Check its quotation marks."
BADLY_QUOTED = (
    "a quotation mark is not closed, or text follows it. Inside a quoted text, write each mark "
    "twice."
)

Row = tuple[int, list[str]]  # a line number and its cells

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every empty file


def as_text(data: bytes) -> str:
    """Decode by the byte-order mark, or else as UTF-8, or else as Windows-1252.

    The order is fixed because a statistical guess misreads short files, even valid UTF-8.
    """
    from bs4 import UnicodeDammit  # here, since most processes read no user's file

    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return str(text).removeprefix("ÿþ")  # all that is in an empty file from PowerShell


def read_text(path: Path) -> str:
    return as_text(path.read_bytes())


def text_stream(file: Any, errors: str = "replace") -> io.TextIOWrapper:
    """For a file too large to hold: decode by the byte-order mark, or else as UTF-8."""
    is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", errors)


def lines_of(text: str) -> list[str]:
    """Split as `wc` counts. Unlike `splitlines`, this leaves other separators in their line."""
    return [line.rstrip("\r") for line in text.split("\n" if "\n" in text else "\r")]


def json_lines(text: str, *, is_whole: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. In the mere start of a file, other lines are passed over."""
    for number, line in enumerate(lines_of(text), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            if not is_whole:
                continue
            raise InputError(f"line {number}: it is not valid JSON. Mend or remove it.") from None
        if isinstance(value, dict):
            yield number, value
        elif is_whole:
            raise InputError(f"line {number}: it must be an object with named fields.")


def csv_rows(
    text: str, delimiter: str, comment: str = "", *, is_whole: bool = False, strict: bool = False
) -> Iterator[Row]:
    """The rows with their cells stripped, leaving out empty rows and comments.

    A quotation mark that is never closed is a fault. With `strict`, so is text after a closing one,
    since a sentence would lose its marks. Between tabs or bars, all marks are then plain text. In
    any other whole file, a fault is an error.
    """
    rows, fault = _split(text, delimiter, csv.QUOTE_MINIMAL, strict)
    if delimiter in UNQUOTED:
        if fault or _has_a_cell_with_rows(rows, delimiter):
            rows, _ = _split(text, delimiter, csv.QUOTE_NONE, strict)
    elif fault and is_whole:
        raise InputError(fault)
    for number, cells in rows:
        is_comment = comment and cells and cells[0].startswith(comment)
        if any(map(str.strip, cells)) and not is_comment:
            yield number, [cell.strip() for cell in cells]


def find_delimiter(text: str, choices: str = DELIMITERS, comment: str = "") -> str | None:
    """The one that gives the most rows of one width. So titles above a table do not matter."""

    def rows_alike(delimiter: str) -> int:
        rows = csv_rows(text[:SNIFFED_CHARACTERS], delimiter, comment)
        widths = Counter(len(cells) for _, cells in rows)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max(choices, key=rows_alike)
    return best if rows_alike(best) else None


def _split(text: str, delimiter: str, quoting: Any, strict: bool) -> tuple[list[Row], str | None]:
    """All rows, and what is wrong with their quotation marks, if anything is."""
    csv.field_size_limit(LONGEST_CELL)
    lines = [*io.StringIO(text.rstrip("\r\n") + "\n", newline=None), END]
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True
    )
    rows = []
    start = 1
    try:
        for cells in reader:
            rows.append((start, cells))
            start = reader.line_num + 1
    except csv.Error:
        return rows, f"line {start}: {BADLY_QUOTED}"
    number, last = rows[-1]
    if last != [END]:
        return rows, f"line {number}: {NEVER_CLOSED}"
    return rows[:-1], None


def _has_a_cell_with_rows(rows: list[Row], delimiter: str) -> bool:
    """Whether two bare quotation marks have taken in the rows between them."""
    if all(len(cells) < 2 for _, cells in rows):  # in one column of texts, a tab divides nothing
        return False
    return any("\n" in cell and delimiter in cell for _, cells in rows for cell in cells)


def fitted(row: Row, width: int, fix: str) -> list[str]:
    """Pad a row to the header's width. Refuse a longer one, whose cells may have shifted."""
    number, cells = row
    if any(cells[width:]):
        raise InputError(f"line {number}: it has more cells than the header. {fix}")
    return padded(cells, width)


def padded(cells: list[str], width: int) -> list[str]:
    """Exactly that many cells: the first ones, and then empty ones."""
    return cells[:width] + [""] * (width - len(cells))
