"""Decide whether a dataset is read as rows of examples, and prepare it if so."""

from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.data.examples.columns import PLAIN_TEXT, USUAL
from timetrial.data.examples.reading import example_files, read_examples, split_of
from timetrial.data.layouts import text
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.store.manifest import Manifest
from timetrial.data.store.tokenizing import write_text_column
from timetrial.study.modalities import Tokenizing

TABLE = "table"  # the `format` of examples in rows, whatever their kind of file
FEW_IMAGES = 10  # such as a logo; with more, a table is taken for the labels of images
ANY_TABLE = "a CSV, TSV, JSON, JSONL or Parquet file"
EXPECTED = {
    "speech": "a metadata.csv or metadata.jsonl with the columns file_name and transcription",
    "pairs": f"{ANY_TABLE}, or two aligned files such as a.de and a.en",
}


def has_tables(folder: Folder, annotation: str, *, is_one_file: bool) -> bool:
    """An error starts with the dataset's key that is at fault."""
    chosen, is_text = folder.options.format, annotation == "text"
    if annotation not in USUAL or (is_text and chosen not in (None, TABLE)):
        return False
    if chosen not in (None, TABLE):
        raise InputError("format: tables go by their suffix. Remove it.")
    files, is_asked_for = example_files(folder, annotation), bool(chosen or folder.options.columns)
    if is_text and not is_asked_for and text.recognise(folder):
        # Tables win only if their names give the splits, and those of the text files do not.
        return any(map(split_of, files)) and not any(i.split for i in text.read(folder).items)
    if not files and not (is_text or folder.images):
        expected = EXPECTED.get(annotation, ANY_TABLE)
        raise InputError(f"path: no examples were found. This task needs {expected}.")
    if annotation == "speech" and is_one_file and not folder.with_suffix(".parquet"):
        raise InputError("path: name the folder that holds both this file and the audio.")
    return bool(files) and (is_asked_for or len(folder.images) <= FEW_IMAGES)


def write_tables(
    folder: Folder, annotation: str, how: Tokenizing, data_dir: Path, store: Path
) -> Manifest:
    from timetrial.data.examples.chats import has_messages
    from timetrial.data.store.encoding import write_examples

    found = read_examples(folder, annotation, [PLAIN_TEXT] if how.masked else USUAL[annotation])
    is_chat = "output" in found.roles or has_messages(found.splits["train"])
    if annotation != "text" or (is_chat and not how.masked):
        return write_examples(folder, found, annotation, how, data_dir, store)
    if texts := text.read(folder).items:
        found.notes.append(f"To read {texts[0].image} instead, set `format: text`.")
    return write_text_column(found, how, data_dir, store)
