"""Find a dataset's files of examples, read them, and divide the examples into splits."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from timetrial.common.errors import InputError, about
from timetrial.common.messages import listed
from timetrial.common.text_files import Row, lines_of
from timetrial.data.examples import columns, tables
from timetrial.data.examples.aligned import aligned_sets, aligned_table, labelled_sets
from timetrial.data.examples.contents import Column, columns_of
from timetrial.data.examples.guessing import Roles
from timetrial.data.examples.tables import Table
from timetrial.data.layouts._shared.folder import (
    ABOUT_THE_DATA,
    TABLE_SUFFIXES,
    File,
    Folder,
    path_in,
    split_in,
)
from timetrial.data.layouts._shared.listing import Item, Listing
from timetrial.data.layouts._shared.pairing import grouped
from timetrial.data.layouts._shared.splits import named_splits

HELD_OUT_SHARE = 0.1
MOST_NAMED = 4
LIBRISPEECH = ".trans.txt"
ABOUT_ALIGNED_FILES = re.compile("metadata|languages|document_ids", re.I)  # in FLORES and NTREX


class Example(NamedTuple):
    file: File
    row: int
    input: Any
    output: Any = None
    context: Any = None
    system: Any = None  # these two are for chats
    tools: Any = None


@dataclass
class Found:
    layout: str
    roles: dict[str, str]
    splits: dict[str, list[Example]]
    notes: list[str] = field(default_factory=list)


def example_files(folder: Folder, annotation: str) -> dict[File, list[File]]:
    """The files of each table, by the first one. Only aligned files make a table together."""
    patterns = folder.options.label_files
    files = [
        file
        for file in folder.files
        if not re.fullmatch(ABOUT_THE_DATA, file.name.lower())
        and (not patterns or any(map(file.match, patterns)))
    ]
    found = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if annotation == "pairs" and all(ABOUT_ALIGNED_FILES.match(file.name) for file in found):
        found = [] if aligned_sets(files) else found
    if not found and annotation == "labelled-text" and (sets := labelled_sets(files)):
        return {each[0]: each for each in sets}
    if not found and annotation == "speech":
        found = [file for file in files if file.name.endswith((LIBRISPEECH, "metadata.txt"))]
    elif not found and annotation != "text":
        texts = [file for file in files if file.suffix.lower() == ".txt"]
        found = [file for file in texts if folder.starts_with(file, rb"\A\s*[^\n\t]+\t", 2**16)]
    if not found and annotation == "pairs":
        return {each[0]: each for each in aligned_sets(files)}
    return {file: [file] for file in found}


def read_examples(folder: Folder, kind: str) -> Found:
    """`kind` is a task's annotation, or PLAIN_TEXT."""
    annotation = "text" if kind == columns.PLAIN_TEXT else kind
    files = example_files(folder, annotation)
    *chosen, notes = named_splits(Listing([Item(file, split_of(file)) for file in files]))
    train, val = ([item.image for item in items] for items in chosen)
    read = {file: _table(folder, files[file], kind) for file in train + val}
    roles = _roles(folder, read, kind)
    splits: dict[str, list[Example]] = {"train": [], "val": []}
    for file, table in read.items():
        splits["val" if file in val else "train"] += [
            Example(file, number, **{role: cells.get(name) for role, name in roles.items()})
            for number, cells in table.rows
        ]
    if not val:
        stated = []
        for table in read.values():
            column = _split_column(table)
            stated += [cells.get(column) for _, cells in table.rows]
        if annotation == "speech" and not any(stated):  # as in Hugging Face's audio folders
            stated = [
                isinstance(e.input, str) and split_of(path_in(e.input).parent)
                for e in splits["train"]
            ]
        splits, note = _divided(splits["train"], stated, by_context=annotation == "questions")
        notes.append(note)
    used = [each for file in read for each in files[file]]
    others = [each for file in files if file not in read for each in files[file]]
    which = " and ".join(f"'{name}' as the {role}" for role, name in roles.items())
    notes.insert(0, f"Read {listed(map(str, used), MOST_NAMED)}, with column {which}.")
    first = read[train[0]]
    if spare := [n for n in first.names if n not in (*roles.values(), _split_column(first))]:
        notes.append(f"Columns not read: {listed(spare, MOST_NAMED)}.")
    if first.names[0] == "1":
        text = str(first.rows[0][1][roles["input"]])[:40]
        notes.append(f"There is no header, so '{text}' is the first input.")
    if others:
        notes.append(f"Not read: {listed(map(str, others), MOST_NAMED)}.")
    return Found(_layout(files[train[0]]), roles, splits, notes)


def _layout(files: list[File]) -> str:
    if files[0].name.endswith(LIBRISPEECH):
        return "librispeech"
    return "aligned" if len(files) > 1 else files[0].suffix.lower()[1:].replace("txt", "tsv")


def split_of(file: File) -> str | None:
    return next(filter(None, map(_split_in, reversed(file.parts))), None)


def _split_in(name: Any) -> str | None:
    return split_in(re.sub(r"(?<![a-z])dev(?![a-z])", "val", str(name).lower()))


def _split_column(table: Table) -> str:
    return next((name for name in table.names if columns.plain(name) == "split"), "")


def _table(folder: Folder, files: list[File], kind: str) -> Table:
    file = files[0]
    layout = _layout(files)
    if layout == "aligned":
        return aligned_table(folder, files)
    if layout == "librispeech":
        lines = (line.strip().partition(" ") for line in lines_of(folder.text(file)))
        cells = ({"id": name, "text": text} for name, _, text in lines if name)
        return Table(["id", "text"], list(enumerate(cells, 1)))
    if layout in ("csv", "tsv"):
        return _delimited(folder, file, kind)
    rows = (tables.parquet_rows if layout == "parquet" else tables.json_rows)(folder, file)
    return Table(list(dict.fromkeys(name for _, cells in rows for name in cells)), rows)


def _delimited(folder: Folder, file: File, kind: str) -> Table:
    lines = tables.delimited_lines(folder, file)
    if kind in ("text", columns.PLAIN_TEXT) and _is_one_column(lines, kind):
        lines = tables.delimited_lines(folder, file, one_column=True)
    titles = _titles(lines, kind)
    above, lines = lines[:titles], lines[titles:]
    first = lines[0][1] if lines else []
    names = [str(place) for place in range(1, len(first) + 1)]
    if len(first) > 1 and first == [str(place) for place in range(len(first))]:
        return Table(names, tables.named(file, lines[1:], names))  # as pandas numbers columns
    below = [dict(zip(names, row, strict=False)) for _, row in lines[1:]]
    if columns.has_header(first, _columns(folder, names, below, kind), kind, _given(folder)):
        if twice := [name for name in filter(None, first) if first.count(name) > 1]:
            raise InputError(f"{file} has two columns named '{twice[0]}'. Rename one.")
        return Table(list(filter(None, first)), tables.named(file, lines[1:], first))
    unfinished = [row for row in above if len(row[1]) == len(names)]  # no titles, without a header
    return Table(names, tables.named(file, unfinished + lines, names))


def _is_one_column(lines: list[Row], kind: str) -> bool:
    """Whether the rows were split at a mark that is only a part of some texts."""
    starts = [cells for _, cells in lines[: tables.MOST_TITLES]]
    if not any(any(cells[1:]) for _, cells in lines):
        return False
    if any(columns.usual_among(cells, kind) > 1 for cells in starts):
        return False
    is_under_one_name = len(starts[0]) == 1 and columns.usual_among(starts[0], kind)
    return bool(is_under_one_name) or 2 * sum(len(cells) > 1 for _, cells in lines) <= len(lines)


def _titles(lines: list[Row], kind: str) -> int:
    """How many rows stand above the table. The first of them has only one cell."""
    is_full = [sum(map(bool, cells)) > 1 for _, cells in lines]
    if not lines or is_full[0]:
        return 0
    usual = [columns.usual_among(cells, kind) for _, cells in lines[: tables.MOST_TITLES]]
    if max(usual) > 1:
        return next(number for number, count in enumerate(usual) if count > 1)
    if not any(is_full):  # one column
        return usual.index(max(usual))
    is_a_table = 2 * sum(is_full) > len(lines) and any(is_full[: tables.MOST_TITLES])
    is_header = usual[0] or not lines[0][1][0]  # pandas gives its row numbers no name
    return is_full.index(True) if is_a_table and not is_header else 0


def _given(folder: Folder) -> Roles:
    given = folder.options.columns
    return given.model_dump(exclude_none=True) if given else {}


def _columns(folder: Folder, names: list[str], rows: list[tables.Cells], kind: str) -> list[Column]:
    return columns_of(names, rows, folder.clips if kind == "speech" else ())


def _roles(folder: Folder, read: dict[File, Table], kind: str) -> Roles:
    """The columns are chosen in the first file, and every other must have them."""
    if empty := [file for file, table in read.items() if not table.rows]:
        raise InputError(f"{empty[0]} has no rows. Fill or remove it.")
    first, table = next(iter(read.items()))
    given = _given(folder)
    stated = {
        role: name for role, name in (table.stated or {}).items() if name not in given.values()
    }
    found = _columns(folder, table.names, [cells for _, cells in table.rows], kind)
    with about(f"{first}: "):
        roles = columns.choose(found, kind, stated | given)
    needed = [name for role, name in roles.items() if role not in columns.BESIDE_A_CHAT]
    for file, table in read.items():
        if lacks := [name for name in needed if name not in table.names]:
            raise InputError(
                f"{first} has a column '{lacks[0]}', and {file} has not. Name one file in 'path', "
                "or choose files with 'label_files'."
            )
    return roles


def _divided(
    examples: list[Example], stated: list[Any], *, by_context: bool
) -> tuple[dict[str, list[Example]], str]:
    """Split by a `split` column. Without one, hold examples out, keeping equal texts together."""
    named = grouped(zip(examples, stated, strict=True), lambda pair: _split_in(pair[1]))
    if "train" in named and (scored := next((n for n in ("val", "test") if n in named), None)):
        train, val = ([example for example, _ in named[name]] for name in ("train", scored))
        left = len(examples) - len(train) - len(val)
        note = f"By the rows' own splits, the {scored} rows are scored, and {left:,} are not used."
        return {"train": train, "val": val}, note
    keys = [hash(str([each.context, by_context or each.input])) for each in examples]
    groups = list(dict.fromkeys(keys))
    if len(groups) < 2:
        raise InputError("there is only one example, and training and evaluation each need one.")
    order = np.random.RandomState(0).permutation(len(groups))
    held = {groups[index] for index in order[: max(1, round(len(groups) * HELD_OUT_SHARE))]}
    splits: dict[str, list[Example]] = {"train": [], "val": []}
    for example, key in zip(examples, keys, strict=True):
        splits["val" if key in held else "train"].append(example)
    return splits, f"There is no validation split, so a seeded {HELD_OUT_SHARE:.0%} is held out."
