"""The libraries that a command imported, and the user's files that it ran."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from timetrial.launch.protection.workspace import Workspace
from timetrial.launch.recording import CrashError
from timetrial.records.imports import hash_now, name_of
from timetrial.study.command import Command

SETTINGS_FILES = (
    ".py",
    ".sh",
    ".yaml",
    ".yml",
    ".json",
    ".toml",
    ".ini",
    ".cfg",
    ".gin",
    ".conf",
    ".jsonnet",
)
LARGEST_SETTINGS_FILE = 10**6  # bytes; a larger one is data


def libraries(process: Mapping[str, Any]) -> dict[str, str]:
    """The version of each installed distribution that the process imported a module of."""
    imported = process["packages"]
    found = {}
    for folder in set(imported.values()):
        wanted = {name for name, place in imported.items() if place == folder}
        for each in distributions(path=[folder]):
            if wanted & _top_level(each) and (name := each.metadata["Name"]):
                found[re.sub(r"[-_.]+", "-", name).lower()] = each.version
    of_torch = (process["torch"] or {}).get("libraries", {})
    return {"python": process["python"], **dict(sorted(found.items())), **of_torch}


def _top_level(distribution: Distribution) -> set[str]:
    """The files and folders that it put into site-packages."""
    if record := distribution.read_text("RECORD"):
        return set(re.findall(r"^[^/,\n]+", record, re.M))
    names = (distribution.read_text("top_level.txt") or distribution.metadata["Name"] or "").split()
    return {name + ending for name in names for ending in ("", ".py")}


class OwnFiles:
    """Make it before the command starts, so that it knows the named files as they were then."""

    def __init__(self, command: Command, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.users_folder
        self._made = time.time()
        self._named = {
            file: (file.stat().st_mtime_ns, hash_now(self._folder, str(file)))
            for file in self._named_in(command.words)
        }

    def hashes(self, processes: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """A record's `imports`. A file that the run has written is its output."""
        workspace = self._workspace
        checkout = workspace.checkout
        used = {Path(file): text for each in processes for file, text in each["files"].items()}
        if checkout:
            _require_the_revision(workspace, list(used), processes)
        found = {workspace.users_path(file): text for file, text in used.items()}
        for file, (modified, text) in self._named.items():
            is_input = file.exists() and file.stat().st_mtime_ns == modified
            if text and (is_input or file.suffix in (".py", ".sh")):
                found[workspace.users_path(file)] = text
        found = {file: text for file, text in found.items() if not workspace.has_written(file)}
        named = {}
        for file, text in (self._opened(processes) | found).items():
            if self._is_kept(file) and not (checkout and checkout.settles(file)):
                named[name_of(self._folder, file)] = text
        return {name: named[name] for name in sorted(filter(None, named))}

    def _opened(self, processes: Sequence[Mapping[str, Any]]) -> dict[Path, str]:
        """The project's settings files that the command has read, as the user has them."""
        workspace = self._workspace
        opened = {
            workspace.users_path(Path(file)): text
            for each in processes
            for file, text in each["opened"].items()
        }
        return {
            file: text
            for file, text in opened.items()
            if file.is_relative_to(workspace.top)
            and hash_now(self._folder, str(file)) == text
            and (workspace.method or file.stat().st_mtime < self._made)
        }

    def _named_in(self, words: list[str]) -> Iterator[Path]:
        parts = {part for word in words for part in [word, *re.split(r"[\s=]", word)]}
        for part in (part for part in parts if len(part) < 256):
            file = Path.home() / part[2:] if part.startswith("~/") else self._folder / part
            is_file = os.path.isfile(file)  # noqa: PTH113, since a word may be no valid name
            if is_file and file.stat().st_size <= LARGEST_SETTINGS_FILE:
                is_script = part == words[0] and file.read_bytes().startswith(b"#!")
                if is_script or file.suffix in SETTINGS_FILES:
                    yield file

    def _is_kept(self, file: Path) -> bool:
        """Libraries write modules into caches and temporary folders, and then import them."""
        is_new_name = re.match(r"tmp\w{8}$|torchinductor_", _below(file, tempfile.gettempdir()))
        return not (is_new_name or ".cache" in file.parts) or file.is_relative_to(self._folder)


def _require_the_revision(
    workspace: Workspace, files: list[Path], processes: Sequence[Mapping[str, Any]]
) -> None:
    """Refuse a run whose code came from elsewhere, since every revision would then seem alike."""
    checkout = workspace.checkout
    assert checkout
    if workspace.is_mirrored and (escaped := checkout.escaped_to(files)):
        raise CrashError(
            f"it used {escaped} from your work tree, and not from the revision. Name the "
            "repository's files by relative paths, in the command and in `sys.path`."
        )
    packages = {name: place for each in processes for name, place in each["packages"].items()}
    if installed := checkout.installed_copies(packages):
        raise CrashError(
            f"it imported an installed copy of {installed}, and not the revision's. Install your "
            "project with `pip install --editable`, or put its folder on PYTHONPATH."
        )


def _below(file: Path, folder: str) -> str:
    return file.relative_to(folder).parts[0] if file.is_relative_to(folder) else ""
