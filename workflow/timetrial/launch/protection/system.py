"""What start.py is told, and the calls of Linux that Python's `os` lacks."""

import ctypes
import os
from pathlib import Path
from typing import Literal, NamedTuple

Method = Literal["overlay", "landlock", "sandbox-exec"]

# In the channel's folder.
FILES = "files"  # holds what the command writes, each file below its own absolute path
BEGAN = "began"  # made just before the command starts
NOT_STARTED = "not-started.txt"
BLOCKED = "bin"  # programs that go first on PATH, and refuse to run

_libc = ctypes.CDLL(None, use_errno=True)


class Confinement(NamedTuple):
    """Paths are absolute, and hold no links."""

    method: Method
    channel: str  # the only folder that the command really writes to
    folder: str  # in which it starts
    places: list[str]  # to which it is likely to write
    revision: str | None = None  # the work tree, if FILES holds a revision to show in its place
    is_shared: bool = False  # whether the channel is on a disk that several nodes share
    temporary: str | None = None  # its $TMPDIR, if that is a mirror


def below(root: Path, path: Path) -> Path:
    """An absolute path's place in a folder that stands for `/`."""
    return root / path.relative_to("/")


def short_link(channel: Path) -> Path:
    """Another name for a $TMPDIR that is too long for the sockets of a loader's workers."""
    return Path("/tmp", f"{channel.name}-tmp")


def call(name: str, *arguments: int | str | bytes | Path | None) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    converted: list[ctypes.c_long | bytes | None] = []
    for each in arguments:
        if isinstance(each, int):
            converted.append(ctypes.c_long(each))
        else:
            converted.append(None if each is None else os.fsencode(each))
    result: int = getattr(_libc, name)(*converted)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return result
