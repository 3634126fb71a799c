"""Signal other processes, and wait for them to end."""

import math
import time
from collections.abc import Collection
from contextlib import suppress

import psutil


def signal_all(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def wait_for(
    processes: Collection[psutil.Process], seconds: float = math.inf, pause: float = 0.05
) -> None:
    """Return once all have ended. Unlike psutil's wait, this counts a zombie as ended."""
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(pause)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
