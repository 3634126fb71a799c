"""Text and CSV files, as programs and people save them."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from timetrial.common.errors import InputError

DELIMITERS = ",;\t|"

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


def csv_rows(text: str, delimiter: str, comment: str) -> Iterator[Row]:
    """The rows with their cells stripped, leaving out empty rows and comments."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith(comment):
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Check its quotation marks.") from None


def fitted(row: Row, width: int, fix: str) -> list[str]:
    """Pad a row to the header's width. Refuse a longer one, whose cells may have shifted."""
    number, cells = row
    if any(cells[width:]):
        raise InputError(f"line {number}: it has more cells than the header. {fix}")
    return [*cells, *[""] * width][:width]
