"""Checksums of a prepared folder, so that no run trains on bytes that were damaged since."""

import json
import zlib
from pathlib import Path

from timetrial.study.files import write_atomically

SEAL = "checksums.json"
CHUNK_BYTES = 2**22


def seal(folder: Path) -> None:
    write_atomically(folder / SEAL, _checksums(folder))


def is_intact(folder: Path) -> bool:
    try:
        return (folder / SEAL).read_bytes() == _checksums(folder).encode()
    except OSError:
        return False


def _checksums(folder: Path) -> str:
    files = (path for path in sorted(folder.glob("[!.]*")) if path.is_file() and path.name != SEAL)
    return json.dumps({path.name: _crc(path) for path in files})


def _crc(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            value = zlib.crc32(chunk, value)
    return value
