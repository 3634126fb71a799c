"""Let an overlay take writes to files that another user or group owns, as in a shared project.

A user namespace knows one user and one group. Linux refuses to copy any other's file or folder for
a write, so the nearest ones are copied beforehand.
"""

import os
import shutil
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from timetrial.launch.protection.mirror import Budget, entries_of, is_environment, make_folder
from timetrial.launch.protection.system import below

MOST_FILES_IN_A_FOLDER = 200  # more are a dataset, which is only read


def copy_others_files(root: Path, folders: Iterable[Path], budget: Budget) -> None:
    unread = deque(folders)
    while unread and budget.entries > 0:
        folder = unread.popleft()
        entries = entries_of(folder, MOST_FILES_IN_A_FOLDER + 1)
        budget.entries -= len(entries)
        for entry in entries:
            path = Path(entry)
            place = below(root, path)
            with suppress(OSError):
                if entry.is_symlink() or place.is_symlink() or path == root.parent:
                    continue
                if entry.is_dir() and (place.is_dir() or not place.exists()):
                    if _needs_a_copy(path):
                        make_folder(root, path)
                    if not is_environment(path):
                        unread.append(path)
                elif entry.is_file() and len(entries) <= MOST_FILES_IN_A_FOLDER:
                    is_missing = not place.exists() and _needs_a_copy(path)
                    if is_missing and budget.take_file(entry.stat().st_size):
                        shutil.copy2(path, make_folder(root, folder) / entry.name)


def _needs_a_copy(path: Path) -> bool:
    owners = {(each.st_uid, each.st_gid) for each in (path.stat(), path.parent.stat())}
    return owners != {(os.geteuid(), os.getegid())} and os.access(path, os.W_OK)
