"""The user's own files that a model file imports. After an edit of one, old records do not count.

A record holds a hash of each, by its path from the model file's folder.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from timetrial.common.files import digest


def import_hashes(model_file: Path, files: Iterable[Path]) -> dict[str, str]:
    names = sorted(os.path.relpath(file, model_file.absolute().parent) for file in files)
    return {name: found for name in names if (found := hash_now(model_file, name))}


def hash_now(model_file: Path, name: str) -> str | None:
    """None if the file is not here, as on a machine that has only the study and its records."""
    try:
        content = Path(os.path.normpath(model_file.absolute().parent / name)).read_bytes()
    except OSError:
        return None
    return digest(content.decode("utf-8-sig", errors="replace").splitlines())


def imported_from_beside(model_file: Path) -> set[Path]:
    """The modules and packages in a model file's folder that its import statements lead to."""
    found, unread = set[Path](), [model_file]
    while unread:
        text = unread.pop().read_text(encoding="utf-8-sig", errors="replace")
        statements = re.findall(r"^\s*(?:from\s+(\w+)|import\s+(.+))", text, re.M)
        for name in re.findall(r"(?:^|,)\s*(\w+)", ",".join(map("".join, statements))):
            place = model_file.with_name(name)
            new = {*filter(Path.is_file, [place.with_suffix(".py")]), *place.rglob("*.py")} - found
            found, unread = found | new, [*unread, *new]
    return found
