"""Checksums of a prepared folder, so that no run trains on bytes that were damaged since."""

import json
import os
import zlib
from pathlib import Path

from timetrial.common.files import write_atomically

CHECKSUMS = "checksums.json"
CHUNK_BYTES = 2**22


def write_checksums(folder: Path) -> None:
    """Write the checksums, and flush the files so that the kernel does not during a timed run."""
    for path in folder.iterdir():
        with path.open("ab") as file:
            os.fsync(file.fileno())
    write_atomically(folder / CHECKSUMS, _checksums(folder))


def is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder).encode()
    except OSError:
        return False


def _checksums(folder: Path) -> str:
    files = (path for path in sorted(folder.glob("[!.]*")) if path.is_file())
    return json.dumps({path.name: _crc(path) for path in files if path.name != CHECKSUMS})


def _crc(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            value = zlib.crc32(chunk, value)
    return value
