"""Keep a run's log small, however much its model or script prints."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO

LARGEST_BYTES, KEPT_BYTES = 8 * 2**20, 2**20


def shorten(log: IO[str]) -> None:
    """Keep only the start and the end. The run shares this file's position, and writes on there."""
    with suppress(OSError, ValueError):  # it may be a terminal or a pipe
        if (size := os.fstat(log.fileno()).st_size) > LARGEST_BYTES:
            with Path(str(log.name)).open("rb") as file:
                file.seek(size - KEPT_BYTES)
                end = file.read(KEPT_BYTES)
            os.lseek(log.fileno(), KEPT_BYTES, os.SEEK_SET)
            os.ftruncate(log.fileno(), KEPT_BYTES)
            os.write(log.fileno(), b"\n[Output is left out here, to keep the log small.]\n" + end)
