"""Ask git about a repository, and never change it."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from timetrial.common.errors import InputError

# A git hook or `git bisect run` may set these, and they would point every call at one repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
SUBMODULE = "160000"  # the mode of such an entry
LINK = "120000"


def git(folder: Path, *words: str | Path, env: Mapping[str, str] = {}) -> str:
    variables = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}  # `status` would rewrite the index
    variables |= env
    try:
        done = subprocess.run(
            ["git", "-C", folder, *words], env=variables, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise InputError("git is not on PATH. Install it.") from None
    if done.returncode:
        raise InputError(" ".join(os.fsdecode(done.stderr).split()))
    return os.fsdecode(done.stdout)


def top_folder(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    except InputError as error:
        if "not a git repository" not in str(error):
            raise
        raise InputError(
            f"{folder.absolute()} is not in a git repository, so it has no revisions. Run the "
            "command in your clone, or name that as its 'folder'."
        ) from None


def commit_of(folder: Path, revision: str) -> str:
    top = top_folder(folder)
    try:
        return git(top, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}").strip()
    except InputError:
        fix = "Check it with `git log`, or fetch it."
        if git(top, "rev-parse", "--is-shallow-repository").strip() == "true":
            fix = "This clone is shallow, so fetch it first, as with `git fetch --unshallow`."
        with suppress(InputError):
            git(top, "rev-parse", "--verify", "--quiet", f"refs/remotes/origin/{revision}")
            fix = f"Did you mean 'origin/{revision}'?"
        raise InputError(f"git does not know the revision '{revision}'. {fix}") from None


def has_changes(top: Path) -> bool:
    """Whether a tracked file differs from HEAD, also one that `git status` was told to skip."""
    if git(top, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"):
        return True
    for entry in filter(None, git(top, "ls-files", "-z", "-v", "--stage").split("\0")):
        facts, _, name = entry.partition("\t")
        flag, mode, blob, _ = facts.split()
        if mode == SUBMODULE:
            if (top / name / ".git").exists() and has_changes(top / name):
                return True
        elif flag != "H" and _differs(top, name, mode, blob, is_sparse=flag in "Ss"):
            return True
    return False


def _differs(top: Path, name: str, mode: str, blob: str, is_sparse: bool) -> bool:
    file = top / name
    if not os.path.lexists(file):
        return not is_sparse
    if mode == LINK and file.is_symlink():
        return str(file.readlink()) != git(top, "cat-file", "blob", blob)
    return not file.is_file() or git(top, "hash-object", "--", name).strip() != blob
