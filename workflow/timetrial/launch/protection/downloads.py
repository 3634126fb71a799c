"""Keep what a run has downloaded or cached for the later runs, and nothing that it has trained."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from timetrial.common.locks import exclusively
from timetrial.launch.protection.mirror import OUTPUT_NAME, Budget, Mirror, make_folder
from timetrial.launch.protection.system import below

# Each library's variable for its cache, and its usual folder in ~/.cache.
LIBRARY_CACHES = {
    "HF_HOME": "huggingface",
    "HF_HUB_CACHE": "huggingface/hub",
    "HF_DATASETS_CACHE": "huggingface/datasets",
    "TORCH_HOME": "torch",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
}
CACHE_NAME = re.compile(r"cache|download", re.I)
DATA_NAME = re.compile(r"(^|[\W_])(data|datasets?|pretrained)($|[\W_])", re.I)
CHECKPOINT_NAME = re.compile(r"ckpt|checkpoint", re.I)
LARGE_BYTES = 2**20  # what is smaller is more likely to be a log or a copy of the settings
COPIED_BYTES = 16 * 2**20
COPIED_ENTRIES = 4000


def cache_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()


def library_caches(variables: Mapping[str, str]) -> list[Path]:
    usual = [cache_home(variables) / folder for folder in LIBRARY_CACHES.values()]
    chosen = [Path(variables[name]) for name in LIBRARY_CACHES if variables.get(name)]
    return [folder.resolve() for folder in usual + chosen]


def topmost_new(file: Path) -> Path:
    """The file, or the highest folder above it, that the user does not have."""
    while not os.path.lexists(file.parent):
        file = file.parent
    return file


@dataclass
class Downloads:
    """Files are named by the absolute paths at which the command saw them."""

    store: Path
    commit: str | None  # of a revision, whose caches may differ from another's
    folder: Path  # the command's
    variables: Mapping[str, str]

    def restore(self, root: Path) -> None:
        """Add the earlier runs' files below the root, where the user has no such file."""
        if self.store.exists():
            with exclusively(self.store / "lock"):
                for part in {self._part(is_of_a_library=True), self._part(is_of_a_library=False)}:
                    _restore(part, root)

    def keep(
        self, root: Path, written: Mapping[Path, os.stat_result], training: float | None
    ) -> list[Path]:
        """Move the files that are worth it to the store. `training` is when that began, if seen."""
        caches = library_caches(self.variables)
        new = {file: status for file, status in written.items() if not os.path.lexists(file)}
        of_libraries = {file for file in new if any(map(file.is_relative_to, caches))}
        others = {file: status for file, status in new.items() if file not in of_libraries}
        compiled = {file for file in others if file.parent.name == "__pycache__"}
        own = {file: status for file, status in others.items() if file not in compiled}
        prepared = self._prepared(own, training)
        _move(of_libraries, root, self._part(is_of_a_library=True))
        _move([*compiled, *prepared], root, self._part(is_of_a_library=False))
        return [*of_libraries, *prepared]

    def _part(self, is_of_a_library: bool) -> Path:
        return self.store / (self.commit if self.commit and not is_of_a_library else "all")

    def _prepared(self, new: Mapping[Path, os.stat_result], training: float | None) -> list[Path]:
        """What was complete before training began, and is large or named like a cache.

        Without a step to show that moment, only the name of a cache counts.
        """
        groups = defaultdict[Path, list[Path]](list)
        for file in new:
            if "site-packages" not in file.parts:  # half of an installation would break it
                groups[_group_of(file)].append(file)
        early = {}
        for group, files in groups.items():
            is_early = training is None or all(new[file].st_ctime < training for file in files)
            if is_early and not self._is_output(group, files):
                early[group] = files
        kept = {group for group in early if self._is_named(group, CACHE_NAME)}
        if training is not None:
            sizes = {group: sum(new[file].st_size for file in early[group]) for group in early}
            large = {group for group in early if sizes[group] >= LARGE_BYTES}
            kept |= large | {group for group in early if self._is_named(group, DATA_NAME)}
            # A large file may need the small ones beside it, such as its vocabulary.
            beside = {group.parent for group in large if group in new}
            kept |= {group for group in early if group in new and group.parent in beside}
        return [file for group in kept for file in early[group]]

    def _is_output(self, group: Path, files: list[Path]) -> bool:
        names = (str(file.relative_to(group.parent)) for file in files)
        return any(map(CHECKPOINT_NAME.search, names)) or self._is_named(group, OUTPUT_NAME)

    def _is_named(self, group: Path, pattern: re.Pattern[str]) -> bool:
        """Whether it or its folder has such a name. The command's own folder may have any."""
        names = [group.name]
        if not self.folder.is_relative_to(group.parent):
            names.append(group.parent.name)
        if group.is_relative_to(cache_home(self.variables)):
            names.append("cache")
        return any(map(pattern.search, names))


def _group_of(file: Path) -> Path:
    """The file or new folder that is kept or dropped as one. A new `data/` may hold several."""
    group = topmost_new(file)
    while group != file and (CACHE_NAME.search(group.name) or DATA_NAME.search(group.name)):
        group = group / file.relative_to(group).parts[0]
    return group


def _move(files: Iterable[Path], root: Path, part: Path) -> None:
    """Copy first and then rename, so that no run finds half of a download."""
    if not (files := list(files)):
        return
    part.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=part.parent) as staging:
        for file in files:
            below(Path(staging), file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(below(root, file), below(Path(staging), file))
        with exclusively(part.parent / "lock"):
            for file in files:
                below(part, file).parent.mkdir(parents=True, exist_ok=True)
                below(Path(staging), file).replace(below(part, file))


def _restore(part: Path, root: Path) -> None:
    def real(path: Path) -> Path:
        return Path("/", path.relative_to(part))

    def is_the_users(path: Path) -> bool:
        return os.path.lexists(real(path)) and not below(root, real(path)).is_dir()

    # A link in the place of one of the user's folders would hide the files in it.
    for folder, subfolders, _ in os.walk(part):
        make_folder(root, real(Path(folder)))
        subfolders[:] = [name for name in subfolders if real(Path(folder, name)).is_dir()]
    Mirror(root, is_the_users, Budget(COPIED_BYTES, COPIED_ENTRIES)).fill(part, root)
