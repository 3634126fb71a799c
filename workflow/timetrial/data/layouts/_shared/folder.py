"""A dataset's folder as a list of files, and what file and folder names say about splits."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic_core import from_json

from timetrial.common.errors import InputError, suggest
from timetrial.common.files import HASH_LENGTH, shown
from timetrial.common.text_files import as_text
from timetrial.study.settings import Dataset

IMAGE_SUFFIXES = (
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".mpo",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".sph")
TEXT_SUFFIXES = (".txt", ".raw", ".tokens")
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".xml", ".mat", ".xls", ".xlsx", ".tfrecord")
ABOUT_THE_DATA = (
    r"_?(readme|about|licen[cs]e|copying|citation|requirements|dataset_infos?|sample_?submission)"
    r"\b.*|.*\.md"
)
LARGEST_ANNOTATION_GB = 4  # COCO's largest file has 0.45, and takes ten times that to parse
LARGEST_PARSED = 2**26  # bytes of JSON, just to recognise it
MOST_SNIFFED = 50  # files sampled to recognise a layout that has one file for each image
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

File = PurePosixPath  # relative to the dataset's folder


@dataclass(frozen=True)
class Folder:
    root: Path
    files: list[File]
    signature: str  # changes when a file is added, removed or written to
    options: Dataset = field(default_factory=Dataset)
    used: set[File] = field(default_factory=set)  # the files that have been read whole

    def with_suffix(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def label_files(self, *suffixes: str) -> list[File]:
        """The files with these suffixes that match the dataset's `label_files`, if it is set."""
        patterns = self.options.label_files
        files = self.with_suffix(*suffixes)
        return [file for file in files if not patterns or any(map(file.match, patterns))]

    def label_files_matching(self, suffix: str, pattern: bytes, within: int) -> Iterator[File]:
        return (f for f in self.label_files(suffix) if self.starts_with(f, pattern, within))

    def any_starts_with(self, suffix: str, pattern: bytes, within: int) -> bool:
        return any(self.starts_with(f, pattern, within) for f in sampled(self.label_files(suffix)))

    def starts_with(self, file: File, pattern: bytes, within: int) -> bool:
        return bool(re.search(pattern, as_text(self.read(file, within)).encode(errors="replace")))

    def parsed(self, file: File) -> Any:
        """What a JSON file holds, to recognise its layout, or None if it is invalid.

        A very large list gives its first entries, and any other very large file gives None.
        """
        data = self.read(file, LARGEST_PARSED)
        with suppress(ValueError, RecursionError):
            if len(data) < LARGEST_PARSED:
                return json.loads(as_text(data))
            if self.starts_with(file, rb"^\s*\[", 1024):
                return from_json(as_text(data), allow_partial=True)[:-1]
        return None

    def json_files(
        self, fits: Callable[[Any], object], files: list[File] | None = None
    ) -> Iterator[File]:
        """The JSON label files whose content fits. `fits` may fail on another layout's."""
        if files is None:
            files = self.label_files(".json")
        for file in files:
            with suppress(LookupError, TypeError, AttributeError):
                if fits(self.parsed(file)):
                    yield file

    def any_json(self, fits: Callable[[Any], object]) -> bool:
        return any(self.json_files(fits, sampled(self.label_files(".json"))))

    def text(self, file: File) -> str:
        return as_text(self.read(file))

    @cached_property
    def possible_labels(self) -> list[File]:
        """The files that could hold labels or splits."""
        files = self.label_files(*LABEL_SUFFIXES)
        return [file for file in files if not re.fullmatch(ABOUT_THE_DATA, file.name.lower())]

    @cached_property
    def images(self) -> list[File]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    @cached_property
    def clips(self) -> set[str]:
        """The stems of the audio files."""
        return {file.stem for file in self.with_suffix(*AUDIO_SUFFIXES)}

    def read(self, file: File, size: int = -1) -> bytes:
        try:
            with (self.root / file).open("rb") as stream:
                whole = os.fstat(stream.fileno()).st_size
                if size < 0 and whole > LARGEST_ANNOTATION_GB * 1e9:
                    raise InputError(
                        f"{file} is over the limit of {LARGEST_ANNOTATION_GB} GB for one file of "
                        "labels. Export a part of the dataset."
                    )
                if size < 0:
                    self.used.add(file)
                return stream.read(min(size, whole))  # Python first allocates all of `size`
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error.strerror}).") from None


def sampled(files: list[File]) -> list[File]:
    """At most MOST_SNIFFED of the files, evenly spaced."""
    return files[:: len(files) // MOST_SNIFFED + 1]


def scan(root: Path, without: Collection[Path] = ()) -> Folder:
    """`without` are folders to leave out, by their real paths."""
    is_one_text = root.is_file() and root.suffix.lower() in TEXT_SUFFIXES + TABLE_SUFFIXES
    if not root.is_dir() and not is_one_text:
        raise InputError(_why_missing(root))
    files = []
    signature = hashlib.sha256()
    try:
        found = [(File(root.name), root.stat())] if is_one_text else _walk(root, File(), *without)
        for file, stat in found:
            files.append(file)
            name = f"{file.parent}/{file.name}"  # str(file) would cache the text, using memory
            signature.update(os.fsencode(f"{name}\0{stat.st_size}\0{stat.st_mtime_ns}\0"))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from None
    return Folder(root.parent if is_one_text else root, files, signature.hexdigest()[:HASH_LENGTH])


def _walk(folder: Path, prefix: File, *skipped: Path) -> Iterator[tuple[File, os.stat_result]]:
    if (real := folder.resolve()) in skipped:
        return  # as is a link back to a folder above
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_FILES:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), prefix / entry.name, *skipped, real)
        else:  # a broken link stays in the list, so that it is reported when it is read
            yield prefix / entry.name, entry.stat(follow_symlinks=entry.is_file())


def _why_missing(root: Path) -> str:
    if unset := re.search(r"\$\{?(\w+)", str(root)):
        return f"the environment variable {unset[1]} is not set. Set it, or write the path out."
    if root.exists():
        return (
            f"{shown(root)} is not a folder, a zip, a tar, a .txt file or a table (CSV, TSV, "
            "JSON, JSONL or Parquet). Name the data's folder."
        )
    beside = [path.name for path in root.parent.glob("[!.]*/")]
    hint = suggest(root.name, beside, "Check the path; it starts from the study file.")
    return f"there is no folder {shown(root)}. {hint}"


def path_in(stated: str) -> File:
    """Parse a path that an annotation gives, which may have Windows' backslashes."""
    return File(stated.strip().replace("\\", "/"))


def split_in(name: str) -> str | None:
    """The split that a name such as `Valid`, `train2017` or `instances_val` stands for."""
    words = re.findall(r"[a-z]+", name.lower().replace("annot", " "))
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of(file: File) -> str | None:
    """The split named by the innermost folder that names one."""
    return next(filter(None, map(split_in, reversed(file.parent.parts))), None)


def listed_splits(folder: Folder, subfolder: str) -> dict[str, str]:
    """The split of each file stem in VOC's lists, such as ImageSets/Main/train.txt."""
    splits: dict[str, str] = {}
    trainval: list[str] = []
    default: list[str] = []
    list_names = SPLIT_WORDS | {"trainval": "trainval", "default": "default"}
    for file in folder.with_suffix(".txt"):
        split = list_names.get(file.stem.lower())
        if not split or [part.lower() for part in file.parts[-3:-1]] != ["imagesets", subfolder]:
            continue
        for entry in map(path_in, filter(str.strip, folder.text(file).splitlines())):
            stem = entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name
            if split in ("trainval", "default"):  # the second is CVAT's name for no subset
                (trainval if split == "trainval" else default).append(stem)
                continue
            earlier = splits.setdefault(stem, split)
            if earlier != split and "train" in (earlier, split):
                raise InputError(
                    f"'{stem}' is listed for both {earlier} and {split} in {file.parent}. "
                    "Remove it from one list."
                )
            if split == "val":
                splits[stem] = split  # test lists often repeat the validation list
    if "train" not in splits.values():
        splits = dict.fromkeys(trainval, "train") | splits
    return dict.fromkeys(default, "train") | splits if splits else {}
