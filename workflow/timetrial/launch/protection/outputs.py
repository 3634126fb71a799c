"""After a run: keep the command's downloads, and name what it wrote for the user."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from timetrial.common.secrets import Redactor
from timetrial.launch.protection.downloads import Written
from timetrial.launch.protection.workspace import Workspace

MOST_NAMES = 10


def settle_outputs(
    workspace: Workspace, written: Written, training: float | None, redactor: Redactor
) -> tuple[list[str] | None, list[str] | None]:
    """The names of what is discarded, and of what is kept. `training` is when that began."""
    downloads = workspace.downloads
    kept = set()
    with suppress(OSError):  # on a full disk, the next run downloads them again
        kept = set(downloads.keep(workspace.root, written, workspace.deleted(), training, redactor))

    def names(files: Iterable[Path]) -> list[str] | None:
        shown = [_name(file, workspace) for file in files if _is_worth_naming(file, workspace)]
        in_order = sorted(set(shown), key=lambda name: (name.startswith(("~", "..")), name))
        return [redactor.hide(name) for name in in_order[:MOST_NAMES]] or None

    # A library's locks and notes change in every run.
    discarded = (file for file in written.keys() - kept if not downloads.is_of_a_library(file))
    return names(discarded), names(kept)


def _is_worth_naming(file: Path, workspace: Workspace) -> bool:
    """Python's compiled modules, git's index and the temporary files of libraries are not."""
    temporary = workspace.temporary_folder
    depth = len(temporary.parts) + 1
    is_near_the_project = file.parts[:depth] == workspace.top.parts[:depth]
    is_temporary = file.is_relative_to(temporary) and not is_near_the_project
    return not {"__pycache__", ".git"} & set(file.parts) and not is_temporary


def _name(file: Path, workspace: Workspace) -> str:
    """The file, or its folder in the project or the home. A record holds no path of the user's."""
    home = Path.home().resolve()
    if file.is_relative_to(workspace.users_folder):
        start, depth, prefix = workspace.users_folder, 1, ""
    elif file.is_relative_to(home):
        start, depth, prefix = home, 2, "~/"
    else:
        start, depth, prefix = file.parent, 1, ".../"
    parts = file.relative_to(start).parts
    name = prefix + "/".join(parts[:depth]) + ("/" if len(parts) > depth else "")
    return os.fsencode(name).decode(errors="replace")
