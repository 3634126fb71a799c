"""Read one file as rows with named cells: JSONL, JSON, SQuAD, CSV, TSV or Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from timetrial.common.errors import InputError, about
from timetrial.common.text_files import (
    UNQUOTED,
    Row,
    csv_rows,
    find_delimiter,
    fitted,
    json_lines,
    lines_of,
)
from timetrial.data.layouts._shared.folder import File, Folder

Cells = dict[str, Any]
Numbered = tuple[int, Cells]  # by its line in a text file, or else by its place
NO_DELIMITER = "\x1f"  # a control character, which no text has
MOST_TITLES = 10  # rows before a header


class Table(NamedTuple):
    names: list[str]
    rows: list[Numbered]
    stated: dict[str, str] | None = None  # where the layout itself says which column is which


def json_rows(folder: Folder, file: File) -> list[Numbered]:
    """One object a line, a list of objects, or SQuAD's articles. The suffix does not matter."""
    text = folder.text(file)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not getattr(error, "msg", "").startswith("Extra data") and file.suffix == ".json":
            raise InputError(f"{file} is not valid JSON ({error}). Export it again.") from None
        with about(f"{file}, "):
            return _objects(file, json_lines(text, is_whole=True))
    if isinstance(whole, dict):
        whole = whole["data"] if isinstance(whole.get("data"), list) else [whole]
    rows = _objects(file, enumerate(whole if isinstance(whole, list) else [whole], 1))
    if rows and "paragraphs" in rows[0][1]:
        return list(enumerate(_squad_questions(file, rows), 1))
    return rows


def parquet_rows(folder: Folder, file: File) -> list[Numbered]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(folder.root / file, partitioning=None)
    except (OSError, pyarrow.ArrowException):
        raise InputError(f"{file} cannot be read as Parquet. Export it again.") from None
    return _objects(file, enumerate(table.to_pylist(), 1))


def delimited_lines(folder: Folder, file: File, *, one_column: bool = False) -> list[Row]:
    """The cells of each row that is not empty."""
    text = re.sub(r"\Asep=.", "", folder.text(file))  # Excel's hint
    is_csv = file.suffix.lower() == ".csv"
    if one_column:
        delimiter = NO_DELIMITER if is_csv else "\t"
    elif is_csv:
        delimiter = find_delimiter(text) or ","
    else:
        delimiter = find_delimiter(text, UNQUOTED) or "\t"
    # Scraped texts hold stray carriage returns, which end no row.
    text = "\n".join(line.replace("\r", " ").rstrip(" ") for line in lines_of(text))
    with about(f"{file}, "):
        return list(csv_rows(text, delimiter, is_whole=True, strict=True))


def named(file: File, lines: Iterable[Row], names: list[str]) -> list[Numbered]:
    fix = "Put quotation marks around a text that holds the separator."
    with about(f"{file}, "):
        return [
            (row[0], dict(zip(names, fitted(row, len(names), fix), strict=True))) for row in lines
        ]


def _objects(file: File, rows: Iterable[tuple[int, Any]]) -> list[Numbered]:
    """Also turn Hugging Face's `translation`, which holds a text for each language, into cells."""
    found = []
    for number, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{file}, row {number}: it must be an object with named fields.")
        if isinstance(row.get("translation"), dict):
            row |= row.pop("translation")
        found.append((number, row))
    return found


def _squad_questions(file: File, articles: list[Numbered]) -> Iterator[Cells]:
    try:
        for _, article in articles:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    yield question | {"context": paragraph["context"]}
    except (KeyError, TypeError):
        raise InputError(
            f"{file} is not in SQuAD's layout: 'paragraphs', each with 'context' and 'qas'."
        ) from None
