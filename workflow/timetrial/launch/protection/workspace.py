"""The files that one run of a command sees, and what becomes of those that it writes.

With an overlay, the command runs in its own folder, and a revision is laid over the work tree.
Otherwise it runs in a mirror of that folder, below the channel's.
"""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import digest
from timetrial.common.git import top_folder
from timetrial.launch.command import Program
from timetrial.launch.protection import methods
from timetrial.launch.protection.downloads import (
    COMPILER_CACHE,
    LIBRARY_CACHES,
    PARTS_OF_A_HOME,
    Downloads,
    cache_home,
)
from timetrial.launch.protection.mirror import Budget, Mirror, entries_of, make_folder
from timetrial.launch.protection.ownership import copy_others_files
from timetrial.launch.protection.system import (
    BEGAN,
    BLOCKED,
    FILES,
    NOT_STARTED,
    Confinement,
    below,
)
from timetrial.launch.scripts.checkout import check_out
from timetrial.records.parts import Writes
from timetrial.study.command import Command
from timetrial.study.spec import Spec

ROOT = Path("/")
DELETED = "deleted.json"  # in the folder of a build
COPIED_BYTES = 256 * 2**20
COPIED_ENTRIES = 3000
CACHE_BYTES = 2**20  # enough for a library's locks and notes
CACHE_ENTRIES = 2000
MOST_NEIGHBOURS = 10_000  # that a mirror shows in a folder above the command's
FOLDER_VARIABLES = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", *LIBRARY_CACHES)


class Workspace:
    def __init__(
        self,
        spec: Spec,
        command: Command,
        program: Program,
        channel: Path,
        commit: str | None,
        build: Path | None = None,
    ) -> None:
        """Lay the files out.

        `commit` is that of a revision to run in the work tree's place, and `build` is the folder in
        which `save_build` has kept what its setup made.
        """
        self.program = program
        self.variables = program.variables
        self.channel = channel.resolve()
        self.root = self.channel / FILES
        self.users_folder = command.folder.resolve()
        self.top = self.users_folder
        with suppress(InputError):
            self.top = top_folder(self.users_folder).resolve()
        self.is_shared = spec.target.nodes > 1
        self.method = methods.method_for(self.users_folder) if command.is_protected else None
        if self.method:
            self.is_mirrored = self.method != "overlay" or self.is_shared
        else:
            self.is_mirrored = commit is not None
        self.folder = below(self.root, self.users_folder) if self.is_mirrored else self.users_folder
        work = [command.command, command.setup, str(self.users_folder), commit, spec.target.ranks]
        work_hash = digest([*work, spec.software.chosen()])
        store = spec.downloads.resolve()
        self.downloads = Downloads(store, work_hash, self.users_folder, self.variables)
        self.temporary_folder = Path(self.variables.get("TMPDIR") or "/tmp").resolve()
        self._named = _folders_named_in(program.words, self.users_folder)

        place = make_folder(self.root, self.top)
        self.checkout = check_out(self.top, commit, place) if commit else None
        self._deleted_by_setup = self._restore_build(build) if build else set()
        self._laid_out: list[str] = []
        if self.is_mirrored:
            self._mirror()
            self._laid_out = [entry.path for entry in _files_below(self.root)]
        elif self.method:
            self._prepare_the_overlay()

    @property
    def writes(self) -> Writes:
        if not self.method:
            return "real"
        return "redirected" if self.method == "overlay" else "restricted"

    @property
    def mirrored_project(self) -> tuple[Path, Path] | None:
        """The project's folder and its mirror, if the command runs in one."""
        return (self.top, below(self.root, self.top)) if self.is_mirrored else None

    def confined_program(self) -> Program:
        """The program with the folder, words and variables that keep it from the user's files."""
        variables = dict(self.variables)
        if self.is_mirrored:
            variables["PWD"] = str(self.folder)
        program = self.program._replace(folder=self.folder, variables=variables)
        if not self.method:
            return program
        temporary = None
        if self.is_mirrored:
            for name in filter(variables.get, FOLDER_VARIABLES):
                variables[name] = str(below(self.root, Path(variables[name]).resolve()))
        if self.is_mirrored and self.method != "overlay":
            temporary = str(below(self.root, self.temporary_folder))
        methods.block_other_starters(self.channel / BLOCKED, variables.get("PATH"))
        confinement = Confinement(
            method=self.method,
            channel=str(self.channel),
            folder=str(self.folder),
            places=sorted(map(str, self._likely_places())),
            revision=str(self.top) if self.checkout and not self.is_mirrored else None,
            is_shared=self.is_shared,
            temporary=temporary,
        )
        words = [*methods.confined(confinement), *program.words]
        return program._replace(words=words)

    def source_of(self, path: Path) -> Path:
        """Where this process can read what the command will find at a path."""
        real = Path(os.path.normpath(path))
        if self.checkout and not self.is_mirrored and os.path.lexists(below(self.root, real)):
            return below(self.root, real)
        return path

    def users_path(self, path: Path) -> Path:
        """The user's name for a path that the command has seen."""
        path = Path(os.path.normpath(path))
        return ROOT / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def began(self) -> float | None:
        """When the command itself started, in Unix time."""
        with suppress(OSError, ValueError):
            return float((self.channel / BEGAN).read_text())
        return None

    def why_not_started(self) -> str | None:
        file = self.channel / NOT_STARTED
        return file.read_text() if file.exists() else None

    def has_written(self, file: Path) -> bool:
        with suppress(OSError):
            changed = below(self.root, self.users_path(file)).lstat().st_ctime_ns
            return changed >= (self.channel / BEGAN).stat().st_ctime_ns
        return False

    def written(self) -> dict[Path, os.stat_result]:
        """The files that the command has written or, under an overlay, deleted."""
        found = {}
        if (self.channel / BEGAN).exists():
            began = (self.channel / BEGAN).stat().st_ctime_ns
            for entry in _files_below(self.root):
                with suppress(OSError):  # in a folder that the command has closed to us
                    status = entry.stat(follow_symlinks=False)
                    if status.st_ctime_ns >= began and not stat.S_ISSOCK(status.st_mode):
                        found[self.users_path(Path(entry))] = status
        return found

    def deleted(self) -> list[Path]:
        """The files that the command has deleted from its mirror, or renamed in it."""
        return [self.users_path(Path(file)) for file in self._laid_out if not os.path.lexists(file)]

    def save_build(self, build: Path) -> None:
        """Keep all that the command has written or deleted, for the runs that follow a setup."""
        deleted = self.deleted()
        for file, status in self.written().items():
            if stat.S_ISCHR(status.st_mode):
                deleted.append(file)
            else:
                below(build / FILES, file).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(below(self.root, file), below(build / FILES, file))
        (build / DELETED).write_text(json.dumps(list(map(str, deleted))))

    def _restore_build(self, build: Path) -> set[Path]:
        for entry in _files_below(build / FILES):
            file = ROOT / Path(entry).relative_to(build / FILES)
            place = make_folder(self.root, file.parent) / file.name
            place.unlink(missing_ok=True)
            shutil.copy2(entry, place, follow_symlinks=False)
        deleted = set(map(Path, json.loads((build / DELETED).read_bytes())))
        for file in deleted:
            with suppress(OSError):
                below(self.root, file).unlink()
        return deleted

    def _absent(self) -> set[Path]:
        return self._deleted_by_setup | (self.checkout.absent if self.checkout else set())

    def _prepare_the_overlay(self) -> None:
        for path in self._absent():
            place = make_folder(self.root, path.parent) / path.name
            if not os.path.lexists(place):
                os.mknod(place, stat.S_IFCHR, 0)  # a whiteout, which hides the path
        self.downloads.restore(self.root)
        for place in self._likely_places():
            self._make_folder(place)
        if os.geteuid():
            nearest = [*self._project_folders(), self.top.parent, Path.home().resolve()]
            copy_others_files(self.root, nearest, Budget(COPIED_BYTES, COPIED_ENTRIES))

    def _mirror(self) -> None:
        absent = self._absent()
        ours = {self.channel, self.downloads.store}

        def is_left_out(path: Path) -> bool:
            """A compiler's cache is too, since a compiler fails where it cannot write."""
            return path in absent or path in ours or bool(COMPILER_CACHE.match(path.name))

        def fill(folders: Iterable[Path], budget: Budget, most: int | None = None) -> None:
            for folder in folders:
                if (place := below(self.root, folder)).is_dir() and not place.is_symlink():
                    Mirror(self.root, is_left_out, budget, most).fill(folder, place)

        if self.method:
            project = self._project_folders()
            caches = self._cache_folders()
            installed = self._folders_that_uv_changes()
            for folder in [*project, *caches, *installed, self.temporary_folder]:
                self._make_folder(folder)
            self.downloads.restore(self.root)
            fill(installed, Budget(CACHE_BYTES, CACHE_ENTRIES))
            fill(project, Budget(COPIED_BYTES, COPIED_ENTRIES))
            fill(caches, Budget(CACHE_BYTES, CACHE_ENTRIES))
        else:
            fill([self.top], Budget())
        fill([ROOT], Budget(), MOST_NEIGHBOURS)

    def _make_folder(self, folder: Path) -> None:
        """Unless the revision has no folder there."""
        for each in (folder, *folder.parents):
            place = below(self.root, each)
            is_other = place.is_symlink() or (place.exists() and not place.is_dir())
            if is_other or (self.checkout and each in self.checkout.absent):
                return
        make_folder(self.root, folder)

    def _project_folders(self) -> list[Path]:
        """The command's folder, its repository, and those that it names or links to."""
        links = (Path(each) for each in entries_of(self.users_folder, 1000) if each.is_symlink())
        linked = [Path(os.path.realpath(link)) for link in links if os.path.isdir(link)]
        outside = [each for each in [*self._named, *linked] if self._is_apart(each)]
        return list(dict.fromkeys([self.users_folder, self.top, *outside]))

    def _is_apart(self, folder: Path) -> bool:
        """Whether it is a folder of the user's that is neither in the project nor above it."""
        is_related = folder.is_relative_to(self.top) or self.top.is_relative_to(folder)
        return not is_related and os.access(folder, os.W_OK) and not _is_special(folder)

    def _cache_folders(self) -> list[Path]:
        """Those in which libraries take locks and write notes, even if they download nothing."""
        caches = self.downloads.caches
        settings = Path(self.variables.get("XDG_CONFIG_HOME") or Path.home() / ".config").resolve()
        homes = [
            (self.users_folder / self.variables[name]).resolve()
            for name in PARTS_OF_A_HOME
            if self.variables.get(name)
        ]
        inside = [cache / name for cache in caches for name in ("hub", "datasets")]
        existing = [
            each
            for each in [*inside, *caches, *homes, settings, Path.home().resolve() / ".keras"]
            if each.is_dir()
        ]
        return list(dict.fromkeys([*existing, cache_home(self.variables)]))

    def _folders_that_uv_changes(self) -> list[Path]:
        """`uv run` installs the project again once it finds it in a mirror."""
        if Path(self.program.words[0]).name != "uv":
            return []
        folders: list[Path] = []
        for environment in {self.top / ".venv", self.users_folder / ".venv"}:
            notes = environment.glob("lib/*/site-packages/*.dist-info/direct_url.json")
            folders += [note.parent for note in notes]
            folders += [*environment.glob("lib/*/site-packages"), *environment.glob("bin")]
        return folders

    def _likely_places(self) -> set[Path]:
        """Looking at each also mounts it, if it is mounted on demand."""
        in_variables = [Path(each) for each in self.variables.values() if each.startswith("/")]
        places = [self.users_folder, Path.home(), self.temporary_folder, *self._named]
        folders = {each.resolve() for each in places + in_variables if os.path.isdir(each)}
        folders |= set(self._project_folders())
        return {each for each in folders if not _is_special(each) or each == self.users_folder}


def _files_below(folder: Path) -> Iterator[os.DirEntry[str]]:
    unread = [folder]
    while unread:
        for entry in entries_of(unread.pop(), None):
            if entry.is_dir(follow_symlinks=False):
                unread.append(Path(entry))
            else:
                yield entry


def _folders_named_in(words: Sequence[str], start: Path) -> list[Path]:
    """For each path among the words, the deepest folder of it that exists."""
    folders = []
    for word in words[1:]:
        for part in re.split(r"[\s=]", word):
            if "/" in part and "://" not in part:
                path = Path(os.path.realpath(start / part))
                folders.append(next(filter(os.path.isdir, (path, *path.parents))))
    return folders


def _is_special(folder: Path) -> bool:
    return folder.parts[1:2] in (("proc",), ("sys",), ("dev",))
