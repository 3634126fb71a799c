"""Write the files of one revision of the user's repository into a folder."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.git import SUBMODULE, commit_of, git, has_changes, top_folder
from timetrial.common.messages import listed
from timetrial.records.imports import hash_now
from timetrial.records.parts import GitState
from timetrial.study.command import Command

SHA256_LENGTH = 64
LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:(\w{64})\s+size \d+\s*")
LFS_POINTER_SIZES = range(120, 150)
COMPILED_SOURCES = ".c .cc .cpp .cxx .cu .cuh .hip .h .hpp .mm .pyx .pxd .rs .f90"
LEFT_BEHIND = (".git", "__pycache__")  # they alone are no reason for a folder to exist


def git_state(command: Command) -> GitState | None:
    """The commit that a command will run. None outside git, unless it names a revision."""
    try:
        if not command.needs_checkout:
            commit = commit_of(command.folder, "HEAD")
            return GitState(commit, is_dirty=has_changes(top_folder(command.folder)))
        return GitState(commit_of(command.folder, str(command.revision)), is_dirty=False)
    except InputError as error:
        if command.revision:
            raise InputError(f"revision: {error}") from None
        return None


@dataclass
class Checkout:
    original: Path  # the top of the user's work tree
    committed: set[str]  # the revision's files
    tracked: set[str]  # those in the user's index
    absent: set[Path]  # the work tree's files and folders that the revision must not see
    unbuilt: dict[str, str]  # as in a record's `git`

    def settles(self, file: Path) -> bool:
        """Whether the commit decides what this file of the work tree holds."""
        return os.path.relpath(file, self.original) in self.committed

    def escaped_to(self, files: Iterable[Path]) -> str:
        """The tracked files among these that lie in the work tree, and not in its mirror."""
        paths = (file.resolve() for file in files)
        names = (p.relative_to(self.original) for p in paths if p.is_relative_to(self.original))
        return listed(sorted(self.tracked.intersection(map(str, names))), 3)

    def installed_copies(self, packages: Mapping[str, str]) -> str:
        """The repository's own packages among those that were imported, each from its folder."""
        own = {name for name in packages if f"src/{name}/__init__.py" in self.tracked}
        for folder in set(packages.values()):
            for each in distributions(path=[folder]):
                source = json.loads(each.read_text("direct_url.json") or "{}")
                is_editable = source.get("dir_info", {}).get("editable")
                if not is_editable and source.get("url") == self.original.as_uri():
                    own |= {file.parts[0] for file in each.files or ()} & packages.keys()
        return listed(sorted(own), 3)


def check_out(top: Path, commit: str, folder: Path) -> Checkout:
    """Only read the user's repository. `git worktree` would leave an entry in it if killed."""
    with about(f"revision: {commit[:10]} could not be checked out: "):
        committed = _extract(_git_folder(top), top, commit, folder)
        tracked = set(git(top, "ls-files", "-z", "--recurse-submodules").split("\0")) - {""}
    absent = _absent(top, tracked - committed, folder)
    return Checkout(top, committed, tracked, absent, _unbuilt(top, committed | tracked, folder))


def _unbuilt(top: Path, names: set[str], folder: Path) -> dict[str, str]:
    """The revision finds the work tree's built files, unless they are committed too."""

    def differing(suffixes: list[str]) -> dict[str, str]:
        wanted = sorted(name for name in names if Path(name).suffix.lower() in suffixes)
        pairs = {name: (hash_now(folder, name), hash_now(top, name)) for name in wanted}
        return {name: mine or "absent" for name, (mine, theirs) in pairs.items() if mine != theirs}

    return {} if differing([".so", ".dylib"]) else differing(COMPILED_SOURCES.split())


def _extract(repository: Path, work_tree: Path, commit: str, folder: Path) -> set[str]:
    """Write the commit's files and its submodules'. `repository` is the folder of git's own."""
    folder.mkdir(parents=True, exist_ok=True)
    # The user's repository writes the files, since its settings name filters such as Git LFS.
    options = [f"--git-dir={repository}", f"--work-tree={folder}"]
    for setting in (
        "splitIndex=false",
        "fsmonitor=",
        "sparseCheckout=false",
        "hooksPath=/dev/null",
    ):
        options += ["-c", f"core.{setting}"]

    def ask(*words: str) -> str:
        return git(folder, *options, *words, env={"GIT_INDEX_FILE": str(folder / ".git/index")})

    common = folder / ask("rev-parse", "--git-common-dir").removesuffix("\n")
    _start_repository(
        folder, common, commit, ask("for-each-ref", "--format=%(objectname) %(refname)")
    )
    ask("read-tree", commit)
    ask("checkout-index", "--all", "--index")
    files = set()
    for entry in filter(None, ask("ls-tree", "-rlz", commit).split("\0")):
        facts, _, name = entry.partition("\t")
        mode, _, its_commit, size = facts.split()
        if mode == SUBMODULE:
            with about(f"submodule {name}: "):
                inner = _submodule(name, work_tree, folder, [repository, common])
                inside = _extract(inner, work_tree / name, its_commit, folder / name)
            files |= {f"{name}/{file}" for file in inside}
        else:
            files.add(name)
            if int(size) in LFS_POINTER_SIZES:
                _replace_lfs_pointer(folder / name, work_tree / name, common)
    return files


def _start_repository(folder: Path, common: Path, commit: str, references: str) -> None:
    """Let a script ask git for its commit, its tags and its history."""
    kind = "sha256" if len(commit) == SHA256_LENGTH else "sha1"
    formats = {
        "GIT_DEFAULT_HASH": kind,
        "GIT_DEFAULT_REF_FORMAT": "files",
    }  # old git has no options
    git(folder, "init", "--quiet", "--template=", env=formats)
    ours = folder / ".git"
    (ours / "HEAD").write_text(f"{commit}\n")
    (ours / "packed-refs").write_bytes(os.fsencode(references))
    alternates = os.fsencode(common / "objects") + b"\n"
    with suppress(FileNotFoundError):  # under an overlay, our file hides this one
        alternates += (common / "objects/info/alternates").read_bytes()
    (ours / "objects/info/alternates").write_bytes(alternates)
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", ours)


def _submodule(name: str, work_tree: Path, folder: Path, repositories: list[Path]) -> Path:
    """Its repository, which git keeps under the submodule's name if it has moved or gone."""
    with suppress(InputError):
        paths = git(folder, "config", "--file=.gitmodules", "-z", "--get-regexp", r"\.path$")
        for key, _, path in (entry.partition("\n") for entry in paths.split("\0")):
            known_as = key.removeprefix("submodule.").removesuffix(".path")
            for repository in repositories:
                if path == name and (repository / "modules" / known_as / "HEAD").exists():
                    return repository / "modules" / known_as
    if (work_tree / name / ".git").exists():
        return _git_folder(work_tree / name)
    raise InputError(
        "this clone does not have it. Run `git submodule update --init --recursive` at that commit."
    )


def _git_folder(work_tree: Path) -> Path:
    return Path(git(work_tree, "rev-parse", "--absolute-git-dir").removesuffix("\n"))


def _replace_lfs_pointer(file: Path, users: Path, common: Path) -> None:
    """Git writes a pointer if it was told to skip Git LFS. It may stay if the user has it too."""
    if file.is_symlink() or file.stat().st_size not in LFS_POINTER_SIZES:
        return
    if found := LFS_POINTER.fullmatch(file.read_bytes()):
        name = found[1].decode()
        stored = common / "lfs/objects" / name[:2] / name[2:4] / name
        if stored.exists():
            shutil.copyfile(stored, file)
        elif not users.is_file() or users.stat().st_size not in LFS_POINTER_SIZES:
            raise InputError(
                f"Git LFS has not fetched its {file.name}. Run `git lfs fetch origin` with that "
                "commit."
            )


def _absent(top: Path, newer: set[str], folder: Path) -> set[Path]:
    """The tracked files that the revision lacks, or their folder if it holds nothing else."""

    def is_absent(path: Path) -> bool:
        if str(path.relative_to(top)) in newer:
            return True
        is_candidate = path in folders and path.is_dir() and not path.is_symlink()
        return is_candidate and all(
            each.name in LEFT_BEHIND or is_absent(each) for each in path.iterdir()
        )

    folders = {top / parent for name in newer for parent in Path(name).parents[:-1]}
    absent = set()
    decided = set()
    for name in newer:
        for part in [*reversed(Path(name).parents[:-1]), Path(name)]:
            place = folder / part
            if top / part in absent or place.is_symlink() or place.is_file():
                break
            if part not in decided and not place.exists() and is_absent(top / part):
                absent.add(top / part)
                break
            decided.add(part)
    return absent
