"""A pod's first process: it runs the job script, and gives the run time to save itself.

Kubernetes signals only this process, and kills all others the moment that it ends.
"""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def main(script: str) -> int:
    signalled: list[psutil.Process] = []

    def pass_on(number: int, _: object) -> None:
        signalled.extend(psutil.Process().children(recursive=True))
        for process in signalled:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    signal.signal(signal.SIGTERM, pass_on)
    code = subprocess.call(["sh", script])
    while any(map(_is_alive, signalled)):
        time.sleep(0.2)
    return code if code >= 0 else 128 - code


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
