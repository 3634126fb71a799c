"""A dataset's folder as a list of files, and what file and folder names say about splits."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from timetrial.study.errors import InputError, suggest
from timetrial.study.files import HASH_LENGTH
from timetrial.study.loading import shown

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".mpo", ".png", ".ppm", ".tif", ".tiff", ".webp")
TEXT_SUFFIXES = (".txt", ".raw", ".tokens")
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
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

    def with_suffix(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    @property
    def images(self) -> list[File]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    def head(self, file: File, size: int) -> bytes:
        try:
            with (self.root / file).open("rb") as stream:
                return stream.read(size)
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error.strerror}).") from None


def scan(root: Path) -> Folder:
    is_one_text = root.is_file() and root.suffix.lower() in TEXT_SUFFIXES
    if not root.is_dir() and not is_one_text:
        raise InputError(_why_missing(root))
    files, signature = [], hashlib.sha256()
    try:
        found = (
            [(File(root.name), root.stat())] if is_one_text else _walk(root, File(), frozenset())
        )
        for file, stat in found:
            files.append(file)
            name = f"{file.parent}/{file.name}"  # a path would keep its own text for good
            signature.update(os.fsencode(f"{name}\0{stat.st_size}\0{stat.st_mtime_ns}\0"))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from None
    return Folder(root.parent if is_one_text else root, files, signature.hexdigest()[:HASH_LENGTH])


def _walk(
    folder: Path, prefix: File, above: frozenset[Path]
) -> Iterator[tuple[File, os.stat_result]]:
    if (real := folder.resolve()) in above:
        return  # a link back to a folder above
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), prefix / entry.name, above | {real})
        else:  # a broken link stays in the list, so that it is reported when it is read
            yield prefix / entry.name, entry.stat(follow_symlinks=entry.is_file())


def _why_missing(root: Path) -> str:
    if unset := re.search(r"\$\{?(\w+)", str(root)):
        return f"the environment variable {unset[1]} is not set. Set it, or write the path out."
    if root.exists():
        return (
            f"{shown(root)} is not a folder, a zip, a tar or a .txt file. Name the data's folder."
        )
    beside = [path.name for path in root.parent.glob("[!.]*/")]
    hint = suggest(root.name, beside, "Check the path; it starts from the study file.")
    return f"there is no folder {shown(root)}. {hint}"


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
    for file in folder.with_suffix(".txt"):
        split = (SPLIT_WORDS | {"trainval": "trainval"}).get(file.stem.lower())
        if not split or [part.lower() for part in file.parts[-3:-1]] != ["imagesets", subfolder]:
            continue
        lines = folder.head(file, -1).decode("utf-8-sig", errors="replace").splitlines()
        for entry in (File(line.strip()) for line in lines if line.strip()):
            stem = entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name
            if split == "trainval":
                trainval.append(stem)
                continue
            earlier = splits.setdefault(stem, split)
            if earlier != split and "train" in (earlier, split):
                raise InputError(
                    f"'{stem}' is listed for both {earlier} and {split} in {file.parent}. "
                    "Remove it from one list."
                )
            if split == "val":
                splits[stem] = split  # test lists often repeat the validation list
    return splits if "train" in splits.values() else dict.fromkeys(trainval, "train") | splits


def nearest(file: File, split: str | None, candidates: list[File]) -> File | None:
    """Of images with the right name, the one that goes with this annotation file."""

    def closeness(image: File) -> tuple[bool, bool, int]:
        shared = set(image.parent.parts) & set(file.parent.parts)
        return image.parent == file.parent, split_of(image) == split, len(shared)

    ranked = sorted(candidates, key=closeness, reverse=True)
    if len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1]):
        raise InputError(
            f"{file} could belong to {ranked[0]} or to {ranked[1]}. Remove or rename one of them."
        )
    return ranked[0] if ranked else None
