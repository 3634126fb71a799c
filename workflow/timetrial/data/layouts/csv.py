"""Images, and CSV files that give each one's class: in one column, or with a 1 in its own."""

import re

from timetrial.data.folder import File, Folder, split_of
from timetrial.data.layouts import class_folders
from timetrial.data.listing import Item, Listing
from timetrial.data.pairing import Images
from timetrial.data.sheets import LABEL_WORDS, SPLIT_COLUMNS, Sheet, sheets, word
from timetrial.study.errors import InputError

ANNOTATION = "labels"
NO_LABEL = ("", "unlabeled", "unlabelled", "nan", "n/a")


def recognise(folder: Folder) -> bool:
    """Beside class folders, only a CSV that has other labels than theirs is a second reading."""
    images = Images(folder.images)
    found = [each for each in sheets(folder, images, whole=False) if not each.corners]
    found = [each for each in found if _others(each)]
    if not found or folder.options.label_column or not class_folders.recognise(folder):
        return bool(found)
    by_folder = {item.image: item.label for item in class_folders.read(folder).items}
    for sheet in found:
        for column in sheet.columns(LABEL_WORDS)[:1]:
            pairs = {
                (by_folder.get(candidates[0]), cells[column])
                for _, cells in sheet.rows
                if len(candidates := images.candidates(cells[sheet.image])) == 1
            }
            if not _are_one_to_one(pairs):
                return True
    return False


def read(folder: Folder) -> Listing:
    listing, images = Listing(), Images(folder.images)
    seen: dict[File, tuple[list[str], str | None, str]] = {}
    for sheet in filter(_others, sheets(folder, images, whole=True)):
        for row, labels in zip(
            sheet.rows, _labels(sheet, folder.options.label_column), strict=True
        ):
            stated, split, place = (
                row[1][sheet.image],
                sheet.split(row),
                f"{sheet.file}, line {row[0]}",
            )
            if not (image := images.named(stated, sheet.file, split)):
                listing.skip_missing(stated, split, sheet.file)
                continue
            split = split or split_of(image)
            earlier = seen.setdefault(image, (labels, split, place))
            if earlier[:2] != (labels, split):
                raise InputError(
                    f"{image} has one label or split in {earlier[2]}, and another in {place}. "
                    "Keep one of them, or set 'label_files' to the files to use."
                )
            if earlier[2] == place and len(labels) == 1:
                listing.items.append(Item(image, split, label=labels[0]))
            elif earlier[2] == place:
                listing.skip(image, split, f"has {len(labels)} labels in {place}, and needs one")
    listing.skip_unlisted(folder.images, "is in no CSV file")
    return listing


def _others(sheet: Sheet) -> list[int]:
    """The columns that could hold labels."""
    taken = {sheet.image, *sheet.columns(SPLIT_COLUMNS)}
    unnamed = re.compile(r"|unnamed\d+|index")  # the row numbers that pandas writes
    return [
        column
        for column, name in enumerate(sheet.header)
        if column not in taken and not unnamed.fullmatch(word(name))
    ]


def _labels(sheet: Sheet, chosen: str | None) -> list[list[str]]:
    others = _others(sheet)
    named = [column for column in others if column in sheet.columns(LABEL_WORDS)]
    columns = [sheet.column(chosen, "label_column")] if chosen else named or others
    values = list(map(sheet.values, columns))
    if (
        len(columns) > 1
        and all(set(each) <= {"0", "1", "0.0", "1.0"} for each in values)
        and not named
    ):
        names = [sheet.header[column] for column in columns]
        found = [
            [name for name, mark in zip(names, marks, strict=True) if float(mark)]
            for marks in zip(*values, strict=True)
        ]
    elif len(columns) == 1 or (
        named and all(_are_one_to_one(set(zip(values[0], each, strict=True))) for each in values)
    ):
        found = [[label] for label in max(values, key=lambda each: not each[0].isdigit())]
    else:
        names = [f"'{sheet.header[column]}'" for column in columns]
        raise InputError(
            f"in {sheet.file}, the class could be in {' or '.join(names[:8])}. Set 'label_column'."
        )
    return [[label for label in labels if label.lower() not in NO_LABEL] for labels in found]


def _are_one_to_one(pairs: set[tuple[str | None, str]] | set[tuple[str, str]]) -> bool:
    return len({one for one, _ in pairs}) == len({other for _, other in pairs}) == len(pairs)
