"""Start a run, and stop it once it has saved a checkpoint."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from made_up import SLOW_STEPS
from running import in_each_rank


def start(spec, *words, env=None):
    launcher = [sys.executable, "-m", "timetrial", "run", spec, *words]
    return subprocess.Popen(launcher, env=os.environ | (env or {}), start_new_session=True)


def checkpoints():
    return {path: path.stat().st_mtime_ns for path in Path("checkpoints").rglob("*.pt")}


def stop_after_a_checkpoint(spec, number, *, everyone, code=""):
    before = checkpoints()
    with start(spec, env=in_each_rank(code + SLOW_STEPS)) as launcher:
        while checkpoints() == before:
            assert launcher.poll() is None
            time.sleep(0.05)
        periodic = checkpoints()
        time.sleep(0.3)
        family = [me := psutil.Process(launcher.pid), *me.children(recursive=True)]
        for process in family if everyone else [me]:
            process.send_signal(number)
    assert launcher.returncode != 0
    assert [p for p in psutil.wait_procs(family, timeout=10)[1] if p.status() != "zombie"] == []
    assert not Path("runs").exists()
    assert number == signal.SIGKILL or checkpoints() != periodic
