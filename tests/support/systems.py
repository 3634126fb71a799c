"""Run a command as on another system: as an ordinary user, or where the kernel forbids more.

Usage: python systems.py TRAITS COMMAND..., with traits such as `user,no-namespaces`.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

USER = 54321  # and its group
OTHER_GROUP = 54322  # of which it is also a member
UNSHARE = {"x86_64": 272, "aarch64": 97}
LANDLOCK_CREATE_RULESET = 444
SYSTEMS = ("root", "user", "no-namespaces", "user,no-namespaces")


def on(system):
    """The words to put in front of a command."""
    import pytest  # only here, since the script starts without site-packages

    if sys.platform != "linux" or os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root on Linux")
    return [sys.executable, "-S", __file__, system]


def give_to_user(folder, group=USER):
    for above, folders, files in os.walk(folder):
        for name in ["", *folders, *files]:
            os.chown(Path(above, name), USER, group, follow_symlinks=False)


def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def forbid(number, error):
    """A seccomp filter, as that with which Docker forbids namespaces."""
    load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    lines = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (answer, 0, 0, 0x50000 | error),
        (answer, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    libc("prctl", 22, 2, struct.pack("HP", len(lines), ctypes.addressof(code)), 0, 0)


def open_the_way(paths):
    """In a mount namespace, replace each closed folder above these paths by an open one."""
    libc("unshare", 0x20000)
    libc("mount", None, b"/", None, 0x44000, None)
    for folder in sorted({parent for path in paths for parent in path.parents}):
        if not folder.stat().st_mode & 0o001 and folder.stat().st_uid != USER:
            needed = {p.relative_to(folder).parts[0] for p in paths if folder in p.parents}
            opened = {name: os.open(folder / name, os.O_PATH) for name in needed}
            libc("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=755")
            for name, descriptor in opened.items():
                (folder / name).mkdir()
                source = f"/proc/self/fd/{descriptor}".encode()
                libc("mount", source, bytes(folder / name), None, 0x5000, None)


def become_user():
    here = Path.cwd()
    home = Path(os.environ["HOME"])
    python = [Path(sys.executable).parent, Path(sys.executable).resolve().parent]
    open_the_way([here, home, Path(__file__).resolve().parent, *python])
    os.setgroups([OTHER_GROUP])
    os.setgid(USER)
    os.setuid(USER)
    os.chdir(here)
    os.environ["USER"] = "someone"


if __name__ == "__main__":
    traits = sys.argv[1].split(",")
    if "no-landlock" in traits:
        forbid(LANDLOCK_CREATE_RULESET, errno.ENOSYS)
    if "user" in traits:
        become_user()
    if "no-namespaces" in traits:
        libc("prctl", 38, 1, 0, 0, 0)  # no new privileges, which a user's filter needs
        forbid(UNSHARE[platform.machine()], errno.EPERM)
    os.execvp(sys.argv[2], sys.argv[2:])
