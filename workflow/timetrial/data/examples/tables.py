"""Read one file as rows with named cells: JSONL, JSON, SQuAD, CSV, TSV or Parquet."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from timetrial.common.errors import InputError, about
from timetrial.common.text_files import LONGEST_CELL, UNQUOTED, Row, as_text, fitted
from timetrial.data.layouts._shared.folder import File, Folder

Cells = dict[str, Any]
Numbered = tuple[int, Cells]  # by its line in a text file, or else by its place
MOST_TITLES, SNIFFED_CHARACTERS = 10, 2**20  # rows before a header, and where to look for it


def json_rows(folder: Folder, file: File) -> list[Numbered]:
    """One object a line, a list of objects, or SQuAD's articles. The suffix does not matter."""
    text = text_of(folder, file)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not getattr(error, "msg", "").startswith("Extra data") and file.suffix == ".json":
            raise InputError(f"{file} is not valid JSON ({error}). Export it again.") from None
        lines = ((n, line) for n, line in enumerate(lines_of(text), 1) if line.strip())
        return _objects(file, ((n, _json_line(file, n, line)) for n, line in lines))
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


def delimited_lines(folder: Folder, file: File) -> list[Row]:
    """The cells of each row that is not empty.

    Files with tabs or bars often have bare quotation marks. They are plain text there, unless the
    whole file reads as properly quoted and no quoted cell has taken in another row.
    """
    text = text_of(folder, file)
    text = re.sub(r"\Asep=.", "", text)  # Excel's hint
    starts = lines_of(text[:SNIFFED_CHARACTERS])[:MOST_TITLES]
    first = next((line for line in starts if re.search(r"[^\s,;][,;\t|]+ *[^\s,;]", line)), "")
    bare = next((mark for mark in UNQUOTED if mark in first), None)
    delimiter = bare or ("\t" if file.suffix.lower() != ".csv" else max(",;", key=first.count))
    try:
        with about(f"{file}, "):
            rows = _split(text, delimiter, csv.QUOTE_MINIMAL)
        if not bare or not any("\n" in cell and bare in cell for _, row in rows for cell in row):
            return rows
    except InputError:
        if delimiter in ",;":
            raise
    return _split(text, delimiter, csv.QUOTE_NONE)


def named(file: File, lines: Iterable[Row], names: list[str]) -> list[Numbered]:
    fix = "Put quotation marks around a text that holds the separator."
    with about(f"{file}, "):
        return [
            (row[0], dict(zip(names, fitted(row, len(names), fix), strict=True))) for row in lines
        ]


def text_of(folder: Folder, file: File) -> str:
    """Refuse UTF-8 with a stray byte, since all of it would be misread as Windows-1252."""
    data = folder.read(file)
    try:
        return data.decode("utf-8-sig") if b"\0" not in data[:100] else as_text(data)
    except UnicodeDecodeError as error:
        if b"\0" in data or data.decode(errors="ignore").isascii():
            return as_text(data)
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line}: it is not UTF-8. Save the file as UTF-8.") from None


def lines_of(text: str) -> list[str]:
    """Split as `wc` counts. Unlike `splitlines`, this leaves other separators in their line."""
    return [line.rstrip("\r") for line in text.split("\n" if "\n" in text else "\r")]


def _split(text: str, delimiter: str, quoting: Any) -> list[Row]:
    csv.field_size_limit(LONGEST_CELL)
    lines = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines_of(text))
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
    )
    rows, start = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {start}: a quotation mark is not closed, or text follows it. Inside a quoted "
            "text, write each mark twice."
        ) from None
    return rows


def _json_line(file: File, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(
            f"{file}, line {number}: it is not valid JSON. Mend or remove it."
        ) from None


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
