"""Where the project's files are, and how files are written and hashed."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from timetrial.common.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the checkout's other files inside the package.
PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
REMEMBERED = Path(".timetrial", ".hashes")
BYTES_WORTH_REMEMBERING = 2**26
HASH_LENGTH = 12
CALL_VARIABLE = "TIMETRIAL_CALL"  # tells cluster jobs where their Snakemake's scratch folder is
SUBMITTED = "kubernetes-jobs"  # a file in that folder, once a Kubernetes Job has been created


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def text_digest(paths: Iterable[Path]) -> str:
    """A hash of text files that is the same in every checkout, whatever its line endings."""
    return digest(sorted(path.read_text(encoding="utf-8") for path in paths))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_sha256(path: Path) -> str:
    """As `sha256_of`, but a large file is read again only once it has been written to.

    Weights can take many seconds to hash. No copy can keep a file's inode and time of change.
    """
    status = path.stat()
    if status.st_size < BYTES_WORTH_REMEMBERING:
        return sha256_of(path)
    state = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    note = REMEMBERED / digest([str(path.absolute()), *state])
    if note.exists():
        return note.read_text()
    found = sha256_of(path)
    with suppress(OSError):  # the folder may be read-only
        write_atomically(note, found)
    return found


def shown(path: Path) -> str:
    """A path as short as the user would type it."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def files_in(place: Path) -> Iterator[Path]:
    """The files at or below a path, without hidden files and Python's caches."""
    paths = sorted(place.rglob("*")) if place.is_dir() else [place]
    for path in paths:
        parts = path.relative_to(place).parts
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
            yield path


def require_space(folder: Path, needed: int, purpose: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{purpose} needs {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free. "
            "Make room, or set 'data_dir' to a larger disk."
        )


@contextmanager
def atomic_file(path: Path, *, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """Write a file so that readers see all of it or none of it, also after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _rename_unless_taken(partial, path)
    finally:
        discard(partial)


def write_atomically(path: Path, text: str, *, overwrite: bool = True) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(text.encode())


def require_output(path: Path) -> None:
    """Refuse a file that could not be written, before the work that it is to hold."""
    place = next(each for each in (path, *path.absolute().parents) if each.exists())
    if place.is_dir() == (place == path) or not os.access(place, os.W_OK):
        raise InputError(f"{path} cannot be written. Name another file.")


def write_output(path: Path, text: str) -> None:
    """Write in place, since the user may name /dev/stdout, or a file that CI has opened."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Fill a temporary folder, which then replaces this one. The caller must hold a lock."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def discard(path: Path) -> None:
    """Delete a file if that is possible. Tidying up must not fail on a read-only disk."""
    with suppress(OSError):
        path.unlink()


def remove_folder(folder: Path) -> None:
    """Delete a folder of ours as far as that is possible, with any read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for above, subfolders, _ in os.walk(folder):
        for path in (Path(above, name) for name in subfolders):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _rename_unless_taken(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError:
        if path.exists():
            raise FileExistsError(path) from None
        partial.rename(path)  # exFAT and some network file systems have no hard links
