"""Text and CSV files, as programs and people save them."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from timetrial.common.errors import InputError

DELIMITERS, UNQUOTED = ",;\t|", "\t|"
LONGEST_CELL = 2**30  # the csv module's own limit is shorter than some articles
END = "end"  # a last line, which an open quotation mark takes in

Row = tuple[int, list[str]]  # a line number and its cells


def as_text(data: bytes) -> str:
    """Decode by the byte-order mark, or else as UTF-8, or else as Windows-1252.

    The order is fixed because a statistical guess misreads short files, even valid UTF-8.
    """
    if not data.strip(b"\xff\xfe"):  # an empty file, or only UTF-16's mark
        return ""
    return str(UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup)


def read_text(path: Path) -> str:
    return as_text(path.read_bytes())


def csv_rows(text: str, delimiter: str, comment: str, *, is_whole: bool = False) -> Iterator[Row]:
    """The rows with their cells stripped, leaving out empty rows and comments.

    Between tabs or bars, a quotation mark that would take in other rows is plain text. In any other
    whole file, one that is never closed is an error.
    """
    rows, unclosed = _split(text, delimiter, csv.QUOTE_MINIMAL)
    if delimiter in UNQUOTED:
        if unclosed or any("\n" in cell and delimiter in cell for _, row in rows for cell in row):
            rows, _ = _split(text, delimiter, csv.QUOTE_NONE)
    elif unclosed and is_whole:
        raise InputError(f"line {unclosed}: a quoted cell never ends. Check its quotation marks.")
    for number, cells in rows:
        if any(map(str.strip, cells)) and not cells[0].startswith(comment):
            yield number, [cell.strip() for cell in cells]


def _split(text: str, delimiter: str, quoting: Any) -> tuple[list[Row], int | None]:
    """All rows, and the line of the last if its quotation mark is still open."""
    csv.field_size_limit(LONGEST_CELL)
    lines = [*io.StringIO(text.rstrip("\r\n") + "\n", newline=None), END]
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
    rows, start = [], 1
    for cells in reader:
        rows.append((start, cells))
        start = reader.line_num + 1
    number, last = rows.pop()
    return (rows, None) if last == [END] else ([*rows, (number, last)], number)


def fitted(row: Row, width: int, fix: str) -> list[str]:
    """Pad a row to the header's width. Refuse a longer one, whose cells may have shifted."""
    number, cells = row
    if any(cells[width:]):
        raise InputError(f"line {number}: it has more cells than the header. {fix}")
    return [*cells, *[""] * width][:width]
