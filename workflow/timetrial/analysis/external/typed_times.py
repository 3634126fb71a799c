"""Read a table of times that someone typed from a paper, however their program saved it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timetrial.common.errors import InputError, about, require_choice, suggest
from timetrial.common.text_files import Row, as_text, csv_rows, find_delimiter, fitted

COMMENT = "# "  # but `#1` can be the name of a system
LARGEST_FILE = 10 * 2**20
MINUTES_IN = {"minutes": 1, "hours": 60, "seconds": 1 / 60}
COUNTS = ("accelerators", "host_cpus", "runs")
TEXTS = ("system", "benchmark", "division", "accelerator", "note")
ALIASES = {"target": "system", "workload": "benchmark", "notes": "note"}
EMPTY = ("", "-", "–", "—", "n/a", "na")
HEADER_HINT = "The header needs 'system', 'benchmark' and one of 'minutes', 'hours' and 'seconds'."

Line = tuple[int, dict[str, str]]


def read_typed(path: Path) -> list[dict[str, Any]]:
    text = _text(path)
    delimiter, header, lines = _table(text)
    (unit,) = set(header) & set(MINUTES_IN)
    marks = {mark for _, cells in lines if (mark := _clear_decimal_mark(cells[unit]))}
    rows = []
    for number, cells in lines:
        with about(f"line {number}: "):
            rows.append(_row(cells, unit, marks or ({".", ","} if delimiter == ";" else set())))
    return rows


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError("it is over 10 MB. Name a small table, or a folder of MLPerf logs.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}). Check the path.") from None
    if "\0" in (text := as_text(data)):
        raise InputError("it is not a text file. Save the sheet as CSV.")
    return text


def _table(text: str) -> tuple[str, list[str], list[Line]]:
    """The header is the first row that names a system and a benchmark. Titles may come before."""
    delimiter = find_delimiter(text, comment=COMMENT) or ","
    for number, cells in csv_rows(text, delimiter, COMMENT):
        header = [_column(cell) for cell in cells]
        if {"system", "benchmark"} <= set(header):
            with about(f"line {number}: "):
                _require_usable(header)
            rows = (r for r in csv_rows(text, delimiter, COMMENT, is_whole=True) if r[0] > number)
            return delimiter, header, list(_lines(header, rows, delimiter))
    raise InputError(f"it has no header row. {HEADER_HINT}")


def _column(cell: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))
    name = name.removeprefix("time_")
    return ALIASES.get(name, name)


def _require_usable(header: list[str]) -> None:
    known = [*TEXTS, *COUNTS, *MINUTES_IN]
    for name in header:
        if name in known and header.count(name) > 1:
            raise InputError(f"two columns are '{name}'. Remove one.")
        # Further columns are the user's own; but a near miss would silently lose its values.
        if name and name not in known and (hint := suggest(name, known, "?", cutoff=0.85)) != "?":
            raise InputError(f"unknown column '{name}'. {hint}")
    if len(set(header) & set(MINUTES_IN)) != 1:
        raise InputError(HEADER_HINT)


def _lines(header: list[str], rows: Iterator[Row], delimiter: str) -> Iterator[Line]:
    width = max(place for place, name in enumerate(header, 1) if name)
    fix = "If a number has a decimal comma, write a point, or separate the cells with semicolons."
    for number, cells in rows:
        if [_column(cell) for cell in cells] == header:
            continue  # repeated, as on each page of a printed table
        if cells[0].startswith("#") and not any(re.fullmatch(r"[\d.,]+", c) for c in cells[1:]):
            continue  # a comment too, since it has no time
        named = list(zip(header, fitted((number, cells), width, fix), strict=False))
        later = (line for _, cell in named for line in cell.split("\n")[1:])
        has_rows = any(line.count(delimiter) >= width - 1 for line in later)
        if has_rows or any("\n" in cell for name, cell in named if name != "note"):
            raise InputError(
                f"line {number}: a cell runs over several lines. Check its quotation marks."
            )
        yield number, dict(named)


def _row(cells: dict[str, str], unit: str, decimal_marks: set[str]) -> dict[str, Any]:
    row: dict[str, Any] = {name: " ".join(cells.get(name, "").split()) for name in TEXTS}
    for name in ("system", "benchmark"):
        if not row[name]:
            raise InputError(f"it has no {name}. Add one, or remove the line.")
    if row["division"].lower() in EMPTY:
        row["division"] = ""
    else:
        row["division"] = require_choice(row["division"].lower(), ("closed", "open"), "division")
    for name in COUNTS:
        row[name] = _count(name, cells.get(name, ""))
    time = _time(cells[unit], decimal_marks)
    return row | {"minutes": time * MINUTES_IN[unit] if time else None, "origin": "typed"}


def _count(name: str, text: str) -> int | None:
    if text.lower() in EMPTY:
        return None
    if not re.fullmatch(r"\d+([.,]0{1,2})?|[1-9]\d{0,2}([,\s'\u2019]\d{3})+", text):
        raise InputError(f"{name}: '{text}' is not a whole number. Write digits only.")
    return int(re.sub(r"[.,]0{1,2}$|\D", "", text))


def _clear_decimal_mark(text: str) -> str | None:
    """The decimal mark of a number, or None if it has none or is ambiguous, as 1,234 is."""
    marks = re.findall(r"[.,]", text)
    if not marks or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else None


def _time(text: str, decimal_marks: set[str]) -> float | None:
    if text.lower() in EMPTY:
        return None
    mark = _clear_decimal_mark(text)
    found = re.findall(r"[.,]", text)
    if not mark and len(found) == 1:
        mark = found[0]
        if (decimal_marks or {"."}) != {mark}:
            readings = f"{text.replace(',', '.')}0 or {text.replace(mark, '')}"
            raise InputError(f"'{text}' could be {readings}. Write one of these.")
    whole, _, fraction = text.partition(mark or "\0")
    if re.fullmatch(r"[1-9]\d{0,2}([.,\s'\u2019]\d{3})+", whole):
        whole = re.sub(r"\D", "", whole)
    plain = f"{whole}.{fraction}" if mark else whole
    if not re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", plain) or not float(plain):
        raise InputError(f"'{text}' is not a time. Write a number above 0, with no unit.")
    return float(plain)
