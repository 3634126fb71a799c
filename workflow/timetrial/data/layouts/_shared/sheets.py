"""Read tables that name images, detecting the delimiter, header and image column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from timetrial.common.errors import InputError, about, suggest
from timetrial.common.text_files import (
    Row,
    as_text,
    csv_rows,
    find_delimiter,
    fitted,
    json_lines,
    padded,
)
from timetrial.data.layouts._shared.folder import (
    IMAGE_SUFFIXES,
    SPLIT_WORDS,
    File,
    Folder,
    split_in,
    split_of,
)
from timetrial.data.layouts._shared.pairing import Images

SNIFFED_BYTES = 2**16
SNIFFED_ROWS = 200
IMAGE_WORDS = (
    "filename",
    "file",
    "filepath",
    "path",
    "image",
    "imagename",
    "imagepath",
    "imagefile",
    "imageid",
    "img",
    "id",
    "name",
)
LABEL_WORDS = ("label", "labels", "labelname", "class", "classname", "category", "target")
SPLIT_COLUMNS = ("split", "subset", "partition", "isvalid")
CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
IS_VALID = {"true": "val", "1": "val", "false": "train", "0": "train"}  # fastai's column


@dataclass
class Sheet:
    file: File
    header: list[str]  # the columns' numbers, from 1, if the file has none
    rows: list[Row]
    image: int = 0  # the column that names the images
    second_image: int | None = None  # another column that names them equally well

    def columns(self, words: Sequence[str]) -> list[int]:
        return [place for place, name in enumerate(self.header) if word(name) in words]

    def column(self, name: str, key: str) -> int:
        if not (found := self.columns([word(name)])):
            raise InputError(
                f"{key}: {self.file} has no column '{name}'. {suggest(name, self.header)}"
            )
        return found[0]

    def values(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def require_one_image_column(self) -> None:
        if self.second_image is not None:
            first = self.header[self.image]
            second = self.header[self.second_image]
            raise InputError(
                f"in {self.file}, both '{first}' and '{second}' name images. Set 'image_column'."
            )

    @cached_property
    def split_columns(self) -> list[int]:
        """The columns that give the split, found by their header or by their values."""
        named = self.columns(SPLIT_COLUMNS)
        return [c for c in range(len(self.header)) if c in named or self._holds_only_splits(c)]

    def _holds_only_splits(self, column: int) -> bool:
        if not self.rows or word(self.header[column]) in LABEL_WORDS:
            return False
        return all(value.lower() in SPLIT_WORDS for value in self.values(column))

    @property
    def corners(self) -> list[int]:
        """The four columns of a box, if there are any."""
        for names in CORNERS:
            found = [self.columns([name]) for name in names]
            if all(found):
                return [places[0] for places in found]
        is_keras = self.header == list("123456") and self.image == 0  # file, corners, class
        cells = (value for column in range(1, 5) for value in self.values(column))
        return [1, 2, 3, 4] if is_keras and all(re.fullmatch(r"[-\d.]*", c) for c in cells) else []

    def split(self, row: Row) -> str | None:
        number, cells = row
        for column in self.split_columns:
            value = cells[column]
            name = word(self.header[column])
            if split := IS_VALID.get(value.lower()) if name == "isvalid" else split_in(value):
                return split
            if value and name in ("split", "isvalid"):
                raise InputError(
                    f"{self.file}, line {number}: '{value}' is no split. Write train, val or test."
                )
        return self._split_of_file

    @cached_property
    def _split_of_file(self) -> str | None:
        return split_in(re.sub("(?=[A-Z][a-z])", " ", self.file.stem)) or split_of(self.file)


def word(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def sheets(folder: Folder, images: Images, *, whole: bool) -> list[Sheet]:
    """Read the CSV files that name images of this folder; unless `whole`, only the first rows."""
    files = [f for f in folder.label_files(".csv", ".tsv") if "submission" not in f.stem.lower()]
    found = [_sheet(folder, file, images, whole) for file in files]
    found += [_of_json_lines(folder, file, whole) for file in folder.label_files(".jsonl")]
    return list(filter(None, found))


def json_rows(folder: Folder, file: File, *, whole: bool) -> list[tuple[int, dict[str, Any]]]:
    """The objects of a JSONL file with their lines. Unless `whole`, the first ones that parse."""
    text = folder.text(file) if whole else as_text(folder.read(file, SNIFFED_BYTES))
    with about(f"{file}, "):
        return list(json_lines(text, is_whole=whole))


def _of_json_lines(folder: Folder, file: File, whole: bool) -> Sheet | None:
    """Hugging Face's metadata.jsonl, if it has a label. Its captions are no classes."""
    keys = dict.fromkeys(key for _, row in json_rows(folder, file, whole=False) for key in row)
    wanted = {*LABEL_WORDS, word(folder.options.label_column or "label")}
    header = [key for key in keys if word(key) in {*wanted, *SPLIT_COLUMNS}]
    if "file_name" not in keys or not wanted & set(map(word, header)):
        return None
    rows = [
        (number, [as_cell(row.get(key)) for key in ("file_name", *header)])
        for number, row in json_rows(folder, file, whole=whole)
    ]
    return Sheet(file, ["file_name", *header], rows)


def as_cell(value: Any) -> str:
    """A JSON value as text. pandas writes the class 1 as 1.0 if its column has a gap."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list):  # an image with several labels is left without one
        return as_cell(value[0]) if len(value) == 1 else ""
    return "" if value is None else str(value).strip()


def _sheet(folder: Folder, file: File, images: Images, whole: bool) -> Sheet | None:
    start = folder.read(file, SNIFFED_BYTES)
    # Cut before it is decoded: half a character would make UTF-8 look like another encoding.
    text = as_text(start.rpartition(b"\n")[0] if len(start) == SNIFFED_BYTES else start)
    delimiter = find_delimiter(text) or ","
    rows = list(islice(_rows(text, delimiter, file), SNIFFED_ROWS))
    sheet = _with_header(file, rows, images, folder.options.image_column)
    if not sheet:
        return None
    if whole:
        rows = list(_rows(folder.text(file), delimiter, file, is_whole=True))
        below = (row for row in rows if row[0] >= sheet.rows[0][0] and row[1] != sheet.header)
        sheet.rows = [_filled(row, sheet) for row in below]
    return sheet


def _with_header(file: File, rows: list[Row], images: Images, chosen: str | None) -> Sheet | None:
    """Find the header and the image column. The header may follow titles, or be missing."""
    wide = [row for row in rows if sum(map(bool, row[1])) > 1]
    if not wide:
        return None
    known = {*IMAGE_WORDS, *LABEL_WORDS, word(chosen or "id")}
    named = (row for row in wide[:10] if known & set(map(word, row[1])))
    width = Counter(len(cells) for _, cells in wide).most_common(1)[0][0]
    number, header = next(named, None) or next(row for row in wide if len(row[1]) == width)
    is_named = bool(known & set(map(word, header)))
    if any(_is_file_name(cell) or (not is_named and images.candidates(cell)) for cell in header):
        number = number - 1
        header = [str(place + 1) for place in range(len(header))]
    sheet = Sheet(file, header, [])
    below = (row for row in rows if row[0] > number)
    sheet.rows = [(line, padded(cells, len(header))) for line, cells in below]

    def score(column: int) -> tuple[bool, int, bool]:
        found = {value for value in sheet.values(column) if images.candidates(value)}
        return any(map(_is_file_name, found)), len(found), column in sheet.columns(IMAGE_WORDS)

    # Labels and row numbers can pass for names too, where images are called 1.jpg and so on.
    scores = {column: score(column) for column in range(len(header))}
    scores = {column: each for column, each in scores.items() if each[1]}  # it names an image
    if not scores:
        return None
    # Of columns that name the same images in different ways, any will do.
    best = {
        str([images.candidates(value) for value in sheet.values(column)]): column
        for column, each in scores.items()
        if each == max(scores.values())
    }
    first, *others = best.values()
    if others and not chosen:
        if not sheet.columns(LABEL_WORDS):
            return None  # such as a list of images and their masks
        sheet.second_image = others[0]
    sheet.image = sheet.column(chosen, "image_column") if chosen else first
    return sheet


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _rows(text: str, delimiter: str, file: File, *, is_whole: bool = False) -> Iterator[Row]:
    with about(f"{file}, "):
        yield from csv_rows(
            unicodedata.normalize("NFC", text), delimiter, comment="# ", is_whole=is_whole
        )


def _filled(row: Row, sheet: Sheet) -> Row:
    with about(f"{sheet.file}, "):
        fix = "Put quotation marks around a cell that holds a comma."
        cells = fitted(row, len(sheet.header), fix)
        later_lines = (line for cell in cells for line in cell.split("\n")[1:])
        if any(_is_file_name(re.split("[,;]", line)[0]) for line in later_lines):
            raise InputError(
                f"line {row[0]}: a cell takes in the lines after it. Check its quotes."
            )
    return row[0], cells
