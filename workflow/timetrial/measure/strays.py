"""No process of a run outlives its launcher, however either of them ends."""

import multiprocessing
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from timetrial.measure.handover import Handover
from timetrial.study.files import when_released
from timetrial.study.shelf import write_record

PROGRAM = "timetrial.measure"
LIFELINE = "launcher.lock"  # in the handover folder, and held for as long as the launcher lives
SECONDS_TO_DIE = 30


def end_with_launcher(folder: Path, handover: Handover) -> None:
    assignment = handover.assignment()

    def end() -> None:
        with suppress(OSError):  # another rank may be first
            if record := handover.kept():  # the run was over, but for its probes
                write_record(record, assignment.spec.record_path(assignment.run_id))
        shutil.rmtree(folder, ignore_errors=True)
        leave(1)

    if assignment.spec.target.nodes == 1:  # locks may not reach from node to node
        when_released(folder / LIFELINE, end)


def leave(code: int) -> NoReturn:
    """An orderly exit would wait for loader workers that ignore SIGTERM, and for absent ranks."""
    with suppress(ValueError):  # only the main thread can set a handler
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for child in multiprocessing.active_children():
        child.kill()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def kill_processes_of(folder: Path) -> None:
    """They have the run's own folder as an argument, also once their parent is gone."""
    found = psutil.process_iter(["cmdline"])
    strays = [p for p in found if (p.info["cmdline"] or [])[-2:] == [PROGRAM, str(folder)]]
    for process in strays:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + SECONDS_TO_DIE
    while any(map(_is_alive, strays)) and time.monotonic() < deadline:
        time.sleep(0.05)  # the next run must have the GPU's memory


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
