"""Keep what a run has downloaded or cached for the later runs, and nothing that it has trained."""

import os
import re
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from timetrial.common.locks import exclusively
from timetrial.common.secrets import Redactor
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
# A user may set these variables to a folder that holds their checkpoints too.
PARTS_OF_A_HOME = {"HF_HOME": ("hub", "datasets", "modules", "xet"), "TORCH_HOME": ("hub",)}
COMPILER_CACHE = re.compile(r"^torchinductor_|^\.(triton|nv)$")
CACHE_NAME = re.compile(f"cache|download|{COMPILER_CACHE.pattern}", re.I)
DATA_NAME = re.compile(r"(^|[\W_])(data|datasets?|pretrained)($|[\W_])", re.I)
CHECKPOINT_NAME = re.compile(r"ckpt|checkpoint", re.I)
RANDOM_NAME = re.compile(r"tmp\w{8}$")  # as `tempfile` makes them
WEIGHTS = (".pt", ".pth", ".safetensors")
LARGE_BYTES = 2**20  # what is smaller is more likely to be a log or a copy of the settings
COPIED_BYTES = 16 * 2**20
COPIED_ENTRIES = 4000

Written = Mapping[Path, os.stat_result]


def cache_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()


def library_caches(variables: Mapping[str, str], folder: Path) -> list[Path]:
    """The folders that only a library writes to. `folder` is the command's."""
    caches = [cache_home(variables) / usual for usual in LIBRARY_CACHES.values()]
    for name in filter(variables.get, LIBRARY_CACHES):
        caches += [folder / variables[name] / part for part in PARTS_OF_A_HOME.get(name, ["."])]
    return [cache for cache in map(Path.resolve, caches) if not folder.is_relative_to(cache)]


def topmost_new(file: Path) -> Path:
    """The file, or the highest folder above it, that the user does not have."""
    while not os.path.lexists(file.parent):
        file = file.parent
    return file


@dataclass
class Downloads:
    """Files are named by the absolute paths at which the command saw them.

    All commands share the libraries' caches. What a command prepares may depend on its arguments,
    so only its own later runs get that.
    """

    store: Path
    work: str  # a hash of the command, and of all else that may change what it prepares
    folder: Path  # the command's
    variables: Mapping[str, str]
    has_restored: bool = False  # any files that the command itself had prepared

    def __post_init__(self) -> None:
        self.caches = library_caches(self.variables, self.folder)
        self._of_libraries = self.store / "libraries"
        self._compiled = self.store / f"compiled-{self.work}"
        self._prepared = self.store / f"prepared-{self.work}"
        self._given_up = self.store / f"given-up-{self.work}"

    def restore(self, root: Path) -> None:
        """Add the earlier runs' files below the root, where the user has no such file."""
        if self.store.exists():
            with exclusively(self.store / "lock"):
                _restore(self._of_libraries, root)
                _restore(self._compiled, root)
                self.has_restored = self._prepared.exists() and not self._given_up.exists()
                if self.has_restored:
                    _restore(self._prepared, root)

    def were_changed(self, written: Written) -> bool:
        """Whether the run wrote to a file that an earlier one had prepared. Locks are empty."""
        return any(
            file.is_relative_to(self._prepared) or below(self._prepared, file).is_file()
            for file, status in written.items()
            if status.st_size
        )

    def give_up(self) -> None:
        """Let each later run of this command prepare its own files."""
        self._given_up.touch()

    def keep(
        self,
        root: Path,
        written: Written,
        deleted: Collection[Path],
        training: float | None,
        redactor: Redactor,
    ) -> list[Path]:
        """Move the files that are worth it to the store. `training` is when that began, if seen."""
        of_libraries = set()
        compiled = set()
        new = {}
        changed = [file for file in deleted if not self.is_of_a_library(file)]
        for file, status in written.items():
            is_new = not os.path.lexists(file)
            if self.is_of_a_library(file):
                if is_new:
                    of_libraries.add(file)
            elif file.parent.name == "__pycache__":
                if is_new:
                    compiled.add(file)
            elif is_new:
                new[file] = status
            elif _is_early(status, training):
                changed.append(file)
        prepared = self._worth_keeping(new, training)
        has_a_secret = any(
            redactor.finds_in(below(root, file))
            for file in prepared
            if stat.S_ISREG(new[file].st_mode) and new[file].st_size < LARGE_BYTES
        )
        # With the new files but without its changes, the next run would find the work half done.
        has_changed_data = self._trees(changed) & self._trees(prepared)
        if has_a_secret or has_changed_data or self._given_up.exists():
            prepared = []
        empty = _empty_folders(root, set(map(_group_of, prepared)))
        _move(of_libraries, root, self._of_libraries)
        _move(compiled, root, self._compiled)
        _move(prepared, root, self._prepared)
        for folder in empty:
            below(self._prepared, folder).mkdir(parents=True, exist_ok=True)
        return [*of_libraries, *prepared]

    def is_of_a_library(self, file: Path) -> bool:
        return any(map(file.is_relative_to, self.caches))

    def _trees(self, files: Iterable[Path]) -> set[Path]:
        """The highest folder above each file that does not also hold the command's folder."""
        trees = set()
        for folder in {file.parent for file in files}:
            apart = [f for f in (folder, *folder.parents) if not self.folder.is_relative_to(f)]
            trees.update(apart[-1:])
        return trees

    def _worth_keeping(self, new: Written, training: float | None) -> list[Path]:
        """What was complete before training began, and is large or named like a cache.

        Without a step to show that moment, only the name of a cache counts.
        """
        groups = defaultdict[Path, list[Path]](list)
        for file in new:
            if "site-packages" not in file.parts:  # half of an installation would break it
                groups[_group_of(file)].append(file)
        early = {}
        with_a_checkpoint = set()  # folders whose other files may say that it is there
        for group, files in groups.items():
            if RANDOM_NAME.match(group.name) or not all(_is_early(new[f], training) for f in files):
                continue
            if not self._is_output(group, files):
                early[group] = files
            elif not self.folder.is_relative_to(group.parent):
                with_a_checkpoint.add(group.parent)
        kept = {group for group in early if self._is_named(group, CACHE_NAME)}
        if training is not None:
            large = {group for group in early if _size(early[group], new) >= LARGE_BYTES}
            kept |= large | {group for group in early if self._is_named(group, DATA_NAME)}
            # A large file may need the small ones beside it, such as its vocabulary.
            beside = {group.parent for group in large if group in new}
            files = [group for group in early if group in new and group.suffix not in WEIGHTS]
            kept |= {file for file in files if file.parent in beside}
        kept = {group for group in kept if group.parent not in with_a_checkpoint}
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


def _is_early(status: os.stat_result, training: float | None) -> bool:
    return training is None or status.st_ctime < training


def _size(files: Iterable[Path], written: Written) -> int:
    """Without what may be a model's weights, since a later run could resume from those."""
    return sum(written[file].st_size for file in files if file.suffix not in WEIGHTS)


def _group_of(file: Path) -> Path:
    """The file or new folder that is kept or dropped as one. A new `data/` may hold several."""
    group = topmost_new(file)
    while group != file and (CACHE_NAME.search(group.name) or DATA_NAME.search(group.name)):
        group = group / file.relative_to(group).parts[0]
    return group


def _empty_folders(root: Path, groups: Iterable[Path]) -> list[Path]:
    return [
        Path("/", os.path.relpath(folder, root))
        for group in groups
        for folder, subfolders, files in os.walk(below(root, group))
        if not subfolders and not files
    ]


def _move(files: Collection[Path], root: Path, part: Path) -> None:
    """Copy first and then rename, so that no run finds half of a download."""
    if not files:
        return
    part.parent.mkdir(parents=True, exist_ok=True)
    for folder in {below(root, file.parent) for file in files}:
        folder.chmod(folder.stat().st_mode | stat.S_IWUSR)  # an archive's may be read-only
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
