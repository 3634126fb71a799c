"""Find out how this system can keep a command from the user's files, and say when it cannot."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import PACKAGE, remove_folder
from timetrial.launch.channel import CHANNEL_VARIABLE
from timetrial.launch.protection.system import NOT_STARTED, Confinement, Method
from timetrial.launch.supervisor import kill_processes_of

METHODS: list[Method] = ["overlay", "landlock"] if sys.platform == "linux" else ["sandbox-exec"]
ALLOW = "To let it change your files, set `writes: real` (--writes real)."
START = f"""import sys
sys.path.append({str(PACKAGE.parent)!r})
from timetrial.launch.protection.start import main
main()"""
# These ask a service to start the work, and no protection follows it there.
STARTING_ELSEWHERE = (
    "srun sbatch qsub bsub ssh pdsh docker podman nerdctl kubectl systemd-run tmux screen"
)
# How a refused write shows in the output of Python, torch, SQLite, h5py and programs in Rust.
REFUSED_WRITE = re.compile(
    r"Permission denied|PermissionError|Operation not permitted|Read-only file system"
    r"|Value too large for defined data type|cross-device link|Device or resource busy"
    r"|symbolic link|cannot be opened|readonly database|unable to open database|disk I/O error"
    r"|writes: real",
    re.I,
)


def confined(confinement: Confinement) -> list[str]:
    """The words that go in front of a command."""
    return [sys.executable, "-I", "-S", "-c", START, json.dumps(confinement._asdict())]


@cache
def method_for(folder: Path) -> Method:
    """The best method that is seen to work for a command in this folder."""
    reasons = []
    for method in METHODS:
        # Landlock has to leave /dev/shm open, for the batches of a loader's workers.
        is_open = method == "landlock" and folder.is_relative_to("/dev")
        reason = "it cannot protect /dev/shm" if is_open else _why_not(method, folder)
        if not reason:
            return method
        reasons.append(f"{method}: {reason}")
    raise InputError(
        f"this system cannot keep a command from changing your files "
        f"({'; '.join(reasons)}). {ALLOW}"
    )


def _why_not(method: Method, folder: Path) -> str | None:
    """Try the method on a command that replaces a folder and overwrites a file."""
    top = Path(tempfile.mkdtemp(prefix="timetrial-")).resolve()
    channel = top / "channel"
    file = top / "folder" / "file"
    try:
        for each in (channel, file.parent):
            each.mkdir()
        file.write_text("before")
        confinement = Confinement(method, str(channel), str(folder), [str(folder), str(top)])
        trying = 'echo after > "$1/file"; rm -r "$1" && mkdir "$1" && echo redirected; echo ran'
        done = subprocess.run(
            [*confined(confinement), "/bin/sh", "-c", trying, "sh", file.parent],
            env={"PATH": os.environ.get("PATH", os.defpath), CHANNEL_VARIABLE: str(channel)},
            capture_output=True,
            check=False,
        )
        if (channel / NOT_STARTED).exists():
            return (channel / NOT_STARTED).read_text()
        expected = b"redirected\nran\n" if method == "overlay" else b"ran\n"
        is_intact = file.exists() and file.read_text() == "before"
        return None if is_intact and done.stdout == expected else f"it fails in {top.parent}"
    finally:
        kill_processes_of(channel)
        remove_folder(top)


def why_it_may_fail(output: str, nodes: int) -> str | None:
    """What to tell the user of a protected command that has crashed with this output."""
    if "No space left on device" in output:
        return (
            f"What it writes goes to {tempfile.gettempdir()}. Set TMPDIR to a larger disk. {ALLOW}"
        )
    if REFUSED_WRITE.search(output):
        return f"A write that could not be kept from your files may have been refused. {ALLOW}"
    if nodes > 1 and "No such file" in output:
        return f"A node does not see what another writes outside the project's folder. {ALLOW}"
    return None


def require_a_child(program: str) -> None:
    if Path(program).name in STARTING_ELSEWHERE.split():
        raise InputError(f"command: {_unprotected(Path(program).name)}")


def block_other_starters(folder: Path, path: str | None) -> None:
    """Fill a folder for the front of PATH, so that a script cannot call those programs either."""
    folder.mkdir()
    for name in STARTING_ELSEWHERE.split():
        if shutil.which(name, path=path):
            message = shlex.quote(_unprotected(name))
            (folder / name).write_text(f"#!/bin/sh\necho {message} >&2\nexit 126\n")
            (folder / name).chmod(0o755)


def _unprotected(name: str) -> str:
    return f"your files cannot be protected from what `{name}` starts. {ALLOW}"
