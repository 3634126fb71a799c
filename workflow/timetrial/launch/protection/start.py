"""Confine this process, and then become the user's command. It runs once on each node."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from timetrial.launch.protection.landlock import forbid_writes_outside
from timetrial.launch.protection.overlay import redirect_writes
from timetrial.launch.protection.system import BEGAN, BLOCKED, NOT_STARTED, Confinement, short_link

LONGEST_TMPDIR = 64  # multiprocessing adds 32 characters, and a socket's path can have 103
CLOCK_TICK = 0.01  # seconds; the times of files are no finer
SANDBOX = """(version 1) (allow default) (deny file-write*)
(allow file-write* (subpath (param "CHANNEL")) (subpath "/dev"))"""


def main() -> None:
    confinement = Confinement(**json.loads(sys.argv[1]))
    words = sys.argv[2:]
    channel = Path(confinement.channel)
    try:
        os.environ["PATH"] = f"{channel / BLOCKED}:{os.environ.get('PATH', os.defpath)}"
        if confinement.temporary:
            os.environ["TMPDIR"] = _short_name(confinement.temporary, channel)
        if confinement.method == "overlay":
            redirect_writes(confinement)
            if not confinement.is_shared:
                _keep_the_mounts()
        elif confinement.method == "landlock":
            # /dev holds the GPUs and a loader's shared memory. CUDA names its threads in /proc.
            forbid_writes_outside([confinement.channel, "/dev", "/proc"])
        else:
            words = ["/usr/bin/sandbox-exec", "-D", f"CHANNEL={channel}", "-p", SANDBOX, *words]
        os.chdir(confinement.folder)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        time.sleep(CLOCK_TICK)  # so that all that was prepared is older than this file
        (channel / BEGAN).write_text(str(time.time()))
        os.execvp(words[0], words)
    except OSError as error:
        (channel / NOT_STARTED).write_text(error.strerror or str(error))
        sys.exit(1)


def _short_name(folder: str, channel: Path) -> str:
    if len(folder) <= LONGEST_TMPDIR:
        return folder
    link = short_link(channel)
    with suppress(OSError):
        link.symlink_to(folder)
    return str(link) if link.resolve() == Path(folder) else folder


def _keep_the_mounts() -> None:
    """Leave an idle process behind, which the launcher ends with the run's others.

    The last process to leave an overlay waits until the disk has all data. If that were the
    command, its time would include the wait.
    """
    if child := os.fork():
        os.waitpid(child, 0)
        return
    if not os.fork():  # a grandchild, since the command may wait for all its children
        os.setsid()
        os.closerange(0, 3)
        signal.pause()
    os._exit(0)
