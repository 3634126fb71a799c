"""Allow one invocation of a study at a time, and one timed run on a machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import digest
from timetrial.common.locks import exclusively
from timetrial.common.machine import usable_gpus
from timetrial.common.messages import say

_held: dict[Path, ExitStack] = {}


def claim_study(name: str, state: Path) -> None:
    """Lock the study for as long as this process lives."""

    def refuse() -> None:
        raise InputError(
            f"another call is running the study '{name}' in this folder. Wait for it, or end it; "
            "`timetrial status` shows how far it is."
        )

    lock = (state / "lock").absolute()
    if lock not in _held:
        _held[lock] = ExitStack()
        _held[lock].enter_context(exclusively(lock, refuse))


@contextmanager
def this_hardware() -> Iterator[bool]:
    """Lock these cores and each GPU. Studies that were given other ones do not wait."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    # Always in one order, so that two studies cannot each hold what the other waits for.
    parts = [[cores, os.environ.get("CUDA_VISIBLE_DEVICES")], *sorted(usable_gpus())]
    # Not $TMPDIR if that can be helped: two logins of one user may have different ones.
    usual = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get("TIMETRIAL_LOCK_DIR") or usual)
    if not os.access(folder, os.W_OK):
        raise InputError(f"TIMETRIAL_LOCK_DIR: {folder} is no folder that can be written. Make it.")
    waiting = partial(say, "  waiting for another study's run on this hardware")
    with ExitStack() as held:
        files = (folder / f"timetrial-{digest([os.getuid(), *part])}.lock" for part in parts)
        locked = [held.enter_context(exclusively(file, waiting)) for file in files]
        yield all(locked)
