"""Aligned files: line N of each is the same sentence, and their names say which is which."""

import re
from typing import NamedTuple

from timetrial.common.errors import InputError
from timetrial.common.messages import listed
from timetrial.common.text_files import lines_of
from timetrial.data.examples.tables import Table
from timetrial.data.layouts._shared.folder import SPLIT_WORDS, TABLE_SUFFIXES, File, Folder
from timetrial.data.layouts._shared.pairing import grouped

MOST_NAMED = 4
NOT_PLAIN = (*TABLE_SUFFIXES, ".xml", ".sgm", ".tmx")
LABELS = re.compile("labels?", re.I)
MAPPING = "mapping.txt"
CLASS = re.compile(r'[\s"]*(\w+)[\s",;]+(\S.*?)[\s"]*')  # a line of that file
SPLIT = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)}|dev|devtest)(?![a-z])", re.I)
# WMT and NTREX mark further references as in `ref.B`, `ref.refB` and `ref-2`.
SIDE = re.compile(
    r"(?<![a-z])((?P<source>src|source)|tgt|trg|target|ref(erence)?s?(\.(ref)?[a-z]|-?\d)?)"
    r"(?![a-z\d])",
    re.I,
)


class Name(NamedTuple):
    """What a file's name says."""

    shared: tuple[File, str]  # with the files that it is aligned with
    column: str  # usually a language
    side: str  # such as `src` or `ref`, if it says so


def aligned_sets(files: list[File]) -> list[list[File]]:
    plain = (file for file in files if file.suffix.lower() not in NOT_PLAIN)
    sets = grouped(plain, lambda file: _name(file).shared)
    return [each for each in sets.values() if len(each) > 1]


def labelled_sets(files: list[File]) -> list[list[File]]:
    """Texts beside their labels, as TweetEval has train_text.txt and train_labels.txt."""
    sets = aligned_sets(files)
    return [each for each in sets if any(LABELS.fullmatch(_name(file).column) for file in each)]


def aligned_table(folder: Folder, files: list[File]) -> Table:
    names = [_name(file) for file in files]
    columns = [name.column for name in names]
    given = folder.options.columns.model_dump().values() if folder.options.columns else ()
    texts = {}
    sides: dict[str, list[str]] = {"input": [], "output": []}
    for file, (_, column, side) in zip(files, names, strict=True):
        if file.stem in given:
            column = file.stem
        elif columns.count(column) > 1:
            column = f"{side}.{column}"
        texts[column] = lines_of(folder.text(file).rstrip())
        if LABELS.fullmatch(column):
            classes = _class_names(folder, file.parent / MAPPING)
            texts[column] = [classes.get(line.strip(), line) for line in texts[column]]
        if found := SIDE.fullmatch(side):
            sides["input" if found["source"] else "output"].append(column)
    if len({len(lines) for lines in texts.values()}) > 1:
        counts = (
            f"{f} has {len(lines):,}" for f, lines in zip(files, texts.values(), strict=False)
        )
        raise InputError(
            f"aligned files need the same number of lines, but {listed(counts, MOST_NAMED)}."
        )
    stem = names[0].shared[1]
    stated = [{"input": a, "output": b} for a in texts for b in texts if f"{a}-{b}" in stem]
    by_side = {role: found[0] for role, found in sides.items() if len(found) == 1}
    cells = (dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True))
    return Table(list(texts), list(enumerate(cells, 1)), stated[0] if stated else by_side)


def _class_names(folder: Folder, file: File) -> dict[str, str]:
    """Each line holds a class's number, and then its name."""
    lines = lines_of(folder.text(file)) if file in folder.files else []
    return {found[1]: found[2] for found in map(CLASS.fullmatch, lines) if found}


def _name(file: File) -> Name:
    name = file.name.removesuffix(".txt")
    stem, _, last = name.rpartition(".")
    side = found[0] if (found := SIDE.search(stem or name)) else ""
    if stem and not SPLIT.fullmatch(last):  # train.de, news-src.eng.txt
        return Name((file.parent, SIDE.sub("", stem, count=1)), last, side)
    split = found[0] if (found := SPLIT.search(name)) else ""
    if column := SPLIT.sub("", name).strip("._- "):  # eng_Latn.dev, src-train.txt, english.txt
        return Name((file.parent, split), column, side)
    return Name((file.parent.parent, file.name), file.parent.name, file.parent.name)  # de/train.txt
