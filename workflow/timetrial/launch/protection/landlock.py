"""Forbid this process and its children to write, except below some folders. See landlock(7)."""

import errno
import os
import struct
from collections.abc import Iterable

from timetrial.launch.protection.system import call

# The numbers of these system calls are the same on x86-64 and arm64.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
ASK_VERSION = 1
PATH_BENEATH = 1
PR_SET_NO_NEW_PRIVS = 38

OLDEST_VERSION = 3  # of Linux 6.2; before it, any file could still be truncated
EVERY_RIGHT = 2**15 - 1
EXECUTE = 1
READ_FILE = 4
READ_FOLDER = 8
WRITING = EVERY_RIGHT - EXECUTE - READ_FILE - READ_FOLDER


def forbid_writes_outside(folders: Iterable[str]) -> None:
    if call("syscall", CREATE_RULESET, None, 0, ASK_VERSION) < OLDEST_VERSION:
        raise OSError(errno.ENOSYS, "it needs Linux 6.2 or newer")
    handled = struct.pack("=Q", WRITING)
    rules = call("syscall", CREATE_RULESET, handled, len(handled), 0)
    for folder in folders:
        allowed = struct.pack("=Qi", WRITING, os.open(folder, os.O_PATH))
        call("syscall", ADD_RULE, rules, PATH_BENEATH, allowed, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", RESTRICT_SELF, rules, 0)
