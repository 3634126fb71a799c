"""Where the project's files are, and how files are written and hashed."""

import codecs
import fcntl
import hashlib
import json
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from timetrial.study.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the checkout's other files inside the package.
PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
HASH_LENGTH = 12
CALL_VARIABLE = "TIMETRIAL_CALL"  # tells a call's jobs where its scratch folder is
SUBMITTED = "kubernetes-jobs"  # a file in that folder, once the call has made a Job


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def source_digest(paths: Iterable[Path]) -> str:
    """A hash of text files that is the same in every checkout, whatever its line endings."""
    return digest(sorted(path.read_text(encoding="utf-8") for path in paths))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_text(data: bytes) -> str:
    """UTF-8, or what Windows programs save."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        return data.decode("cp1252", errors="replace")


def require_space(folder: Path, needed: int, purpose: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{purpose} needs {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free. "
            "Make room, or set 'data_dir' to a larger disk."
        )


@contextmanager
def exclusively(lock: Path, before_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for other holders. The kernel frees this kind of lock even when its holder is killed."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        with suppress(OSError):  # some cluster file systems have no locks; the work must go on
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                before_waiting()
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def when_released(lock: Path, react: Callable[[], None]) -> None:
    """The thread sleeps in the kernel until then, so it costs a timed loop nothing."""

    def wait() -> None:
        try:
            with lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            pass
        except OSError:
            return  # this file system has no locks
        react()

    threading.Thread(target=wait, daemon=True).start()


def write_atomically(path: Path, text: str, *, overwrite: bool = True) -> None:
    """Readers see the whole file or none of it, also after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _claim(partial, path)
    finally:
        discard(partial)


def discard(path: Path) -> None:
    """Tidying up must never be what fails, as it would on a disk that has turned read-only."""
    with suppress(OSError):
        path.unlink()


def _claim(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError:
        if path.exists():
            raise FileExistsError(path) from None
        partial.rename(path)  # exFAT and some network file systems have no hard links
