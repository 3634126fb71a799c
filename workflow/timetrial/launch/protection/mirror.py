"""Make a folder look like another one, quickly: small files are copied, and the rest is linked.

The links protect nothing. It is the operating system that refuses or redirects a write through one.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from timetrial.launch.protection.system import below

MOST_IN_A_TREE = 2000  # a folder with more entries below it is linked whole
OUTPUT_NAME = re.compile(
    r"(^|[\W_])(out|outputs?|results?|runs?|logs?|saved?|wandb|mlruns|multirun|experiments?)"
    r"($|[\W_])|ckpt|checkpoint",
    re.I,
)


@dataclass
class Budget:
    """What is left to spend. It bounds the time that a run needs to get its files."""

    bytes: int = 0
    entries: int = 0  # that are made
    looks: int = 50_000  # at entries, to count them

    def take_file(self, size: int) -> bool:
        """A file gets less than half of the rest, so that small files always find room."""
        if size >= self.bytes / 2:
            return False
        self.bytes -= size
        return True

    def take_tree(self, folder: Path) -> bool:
        most = min(MOST_IN_A_TREE, self.entries, self.looks)
        count = 1
        unread = [folder]
        while unread and count <= most:
            entries = entries_of(unread.pop(), most)
            count += len(entries)
            unread += [Path(each) for each in entries if each.is_dir(follow_symlinks=False)]
        self.looks -= count
        if count <= most:
            self.entries -= count
        return count <= most


@dataclass
class Mirror:
    root: Path  # it stands for `/`
    is_left_out: Callable[[Path], bool]
    budget: Budget
    most_in_a_folder: int | None = None

    def fill(self, source: Path, place: Path, is_whole: bool = False) -> None:
        """Add the source's entries to a folder. What is there already comes first.

        A subfolder is made whole or linked whole, since `rglob` would miss the linked parts of a
        dataset. Only a folder of outputs is made in part, so that it can take those of a new run.
        """
        entries = entries_of(source, self.most_in_a_folder)
        if self.budget.entries:
            entries.sort(key=_priority)
        for entry in entries:
            if not self.is_left_out(Path(entry)):
                with suppress(FileNotFoundError, PermissionError):
                    self._add(entry, place / entry.name, is_whole)

    def _add(self, entry: os.DirEntry[str], place: Path, is_whole: bool) -> None:
        path = Path(entry)
        is_folder = entry.is_dir(follow_symlinks=False)
        may_make = is_folder and self.budget.entries and not is_environment(path)
        if is_folder and entry.name == ".git" and self.budget.entries:  # which a script only reads
            Mirror(self.root, self.is_left_out, Budget())._add(entry, place, is_whole=False)
        elif os.path.lexists(place):
            if is_folder and place.is_dir() and not place.is_symlink():
                self.fill(path, place, is_whole)
        elif entry.is_symlink():
            place.symlink_to(self._target(path))
        elif (is_folder and is_whole) or (may_make and self.budget.take_tree(path)):
            place.mkdir()
            self.fill(path, place, is_whole=True)
        elif may_make and _takes_outputs(path):
            place.mkdir()
            self.fill(path, place)
        elif entry.is_file() and self._is_copied(entry):
            shutil.copy2(path, place)
        else:
            place.symlink_to(path)

    def _is_copied(self, file: os.DirEntry[str]) -> bool:
        if file.name.endswith(".py"):  # a linked script would import from the real folder
            return True
        return bool(self.budget.bytes) and self.budget.take_file(file.stat().st_size)

    def _target(self, link: Path) -> Path:
        """An absolute link leads to the mirror of its folder, if there is one."""
        target = link.readlink()
        mirrored = below(self.root, Path(os.path.realpath(link)))
        return mirrored if target.is_absolute() and mirrored.is_dir() else target


def make_folder(root: Path, folder: Path) -> Path:
    """Make a folder and its parents below the root, with the modes that the real ones have."""
    place = below(root, folder)
    if not os.path.lexists(place):
        if folder != folder.parent:
            make_folder(root, folder.parent)
        place.mkdir()
        with suppress(OSError):
            place.chmod(folder.stat().st_mode | stat.S_IRWXU)
    return place


def entries_of(folder: Path, most: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, most))
    except OSError:
        return []


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _priority(entry: os.DirEntry[str]) -> tuple[bool, bool, int]:
    """Files before folders, outputs before the rest, and then the smallest first."""
    size = 0
    with suppress(OSError):
        size = entry.stat(follow_symlinks=False).st_size
    return entry.is_dir(follow_symlinks=False), not OUTPUT_NAME.search(entry.name), size


def _takes_outputs(folder: Path) -> bool:
    """By the end of its name, so that a dataset such as `log_mel` is not made in part."""
    words = re.findall(r"[A-Za-z]+", folder.name) or [""]
    is_named = bool(OUTPUT_NAME.search(words[-1])) or words[0] in ("out", "output", "outputs")
    return is_named and len(entries_of(folder, MOST_IN_A_TREE)) < MOST_IN_A_TREE
