"""A pod's first process: it runs the job script, and gives the run time to save itself.

Kubernetes signals only this process, and kills all others the moment that it ends.
"""

import signal
import subprocess
import sys

import psutil

from timetrial.common.processes import signal_all, wait_for


def main(script: str) -> int:
    signalled: list[psutil.Process] = []

    def pass_on(number: int, _: object) -> None:
        signalled.extend(psutil.Process().children(recursive=True))
        signal_all(signalled, number)

    signal.signal(signal.SIGTERM, pass_on)
    code = subprocess.call(["sh", script])
    wait_for(signalled)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
