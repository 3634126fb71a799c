"""One call of a study at a time, and one timed run on a machine. A kill frees both locks."""

import os
import signal
import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from timetrial.pipeline.console import say
from timetrial.pipeline.scratch import Scratch
from timetrial.study.errors import InputError
from timetrial.study.files import digest, exclusively, when_released

LOCK_VARIABLE = "TIMETRIAL_LOCK"

_held: dict[Path, ExitStack] = {}


def claim_study(name: str, *, jobs_are_local: bool) -> None:
    """For as long as this process lives."""

    def refuse() -> None:
        raise InputError(
            f"another call is running the study '{name}' in this folder. Wait for it, or end it; "
            "`timetrial status` shows how far it is."
        )

    lock = (Scratch.root(name) / "lock").absolute()
    if lock not in _held:
        stack = ExitStack()
        stack.enter_context(exclusively(lock, refuse))
        _held[lock] = stack
    os.environ[LOCK_VARIABLE] = str(lock) if jobs_are_local else ""


def release_studies() -> None:
    while _held:
        _held.popitem()[1].close()


def end_with_snakemake() -> None:
    """For a local job. A run takes the signal as a request to save itself first."""
    if lock := os.environ.get(LOCK_VARIABLE):
        when_released(Path(lock), lambda: os.kill(os.getpid(), signal.SIGTERM))


def this_hardware() -> AbstractContextManager[None]:
    """Calls that were given other cores or GPUs do not wait for each other."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    hardware = digest([os.getuid(), cores, os.environ.get("CUDA_VISIBLE_DEVICES")])
    return exclusively(
        lock_folder() / f"timetrial-{hardware}.lock",
        lambda: say("  waiting for another study's run on this hardware"),
    )


def lock_folder() -> Path:
    """Not $TMPDIR if that can be helped: two logins of one user may have different ones."""
    places = os.environ.get("TIMETRIAL_LOCK_DIR", ""), "/tmp", tempfile.gettempdir()
    return Path(next(place for place in places if os.access(place, os.W_OK)))
