"""Start one run in fresh processes, and watch it. This process never imports torch."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO

from timetrial.measure.handover import Assignment, Handover, Progress
from timetrial.study.files import HASH_LENGTH, PACKAGE
from timetrial.study.machine import this_machine
from timetrial.study.spec import Spec

WATCH_SECONDS = 0.5
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


class CrashError(Exception):
    """The run left no record."""


def launch(spec: Spec, log: IO[str] | None, on_progress: Callable[[Progress], None]) -> Path:
    """The path of the new record. It counts even if a process failed after it was written."""
    run_id = uuid.uuid4().hex[:HASH_LENGTH]
    with tempfile.TemporaryDirectory(prefix="timetrial-") as folder:
        handover, environment = Handover(Path(folder)), _environment(spec)
        handover.assign(Assignment(spec=spec, run_id=run_id, launched=time.time()))
        command = [*_python(spec.target.processes), "-m", "timetrial.measure", folder]
        with subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process:
            try:
                while not _has_ended(process):
                    on_progress(handover.progress())
            finally:
                process.terminate()  # only on an interrupt; torchrun passes it on to the ranks
        if not spec.record_path(run_id).exists():
            raise CrashError(handover.error() or _ending(process.returncode))
    return spec.record_path(run_id)


def python_path() -> str:
    """For child processes: this copy of timetrial, even if another is installed."""
    return os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))


def _python(processes: int) -> list[str]:
    if processes == 1:
        return [sys.executable]
    # --standalone takes a free port, so that launches on one node do not collide.
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", *torchrun, f"--nproc-per-node={processes}"]


def _environment(spec: Spec) -> dict[str, str]:
    """Snakemake and torchrun each set thread counts of their own; the target's must win."""
    threads = str(this_machine().threads_for(spec.target))
    inherited = {
        name: value for name, value in os.environ.items() if name not in TORCHRUN_VARIABLES
    }
    return {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        **inherited,
        **dict.fromkeys(THREAD_VARIABLES, threads),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": python_path(),
    }


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    if process.poll() is None:
        time.sleep(WATCH_SECONDS)  # `wait(timeout)` would wake twenty times a second
    return process.poll() is not None


def _ending(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, which often means that the host ran out of memory"
    return (
        f"it ended on {signal.Signals(-code).name}" if code < 0 else f"it exited with code {code}"
    )


def stop_on_sigterm() -> None:
    """Turn SIGTERM into an exception, so that `launch` ends its processes on the way out."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
