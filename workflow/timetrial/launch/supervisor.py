"""Run one command to its end: follow its progress, pass on stop signals, and leave no process."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any, NamedTuple

import psutil

from timetrial.common.processes import signal_all, wait_for
from timetrial.launch.channel import CHANNEL_VARIABLE, Channel, Progress
from timetrial.launch.command import Program
from timetrial.launch.environment import own_environment

POLL_SECONDS = 0.5
MINUTES_TO_START = 10  # imports from a cold network disk can take that long
SECONDS_TO_DIE = 30
SECONDS_AFTER_SIGTERM = 3


class Ending(NamedTuple):
    code: int
    stalled: bool
    signalled: bool
    time: float  # Unix time

    def __str__(self) -> str:
        if self.code == -signal.SIGKILL:
            return "it was killed, which often means that the host ran out of memory"
        if self.code < 0:
            return f"it ended on {signal.Signals(-self.code).name}"
        return f"it exited with code {self.code}"


def supervise(
    program: Program,
    channel: Channel,
    output: IO[str] | int,
    poll: Callable[[], Progress],
    stall_minutes: float,
) -> Ending:
    # Slurm signals the ranks itself, and srun would answer a signal by killing them.
    via_srun, process = program.words[0] == "srun", _start(program, channel, output)
    ended: list[float] = []
    waiting = Thread(target=lambda: ended.extend([process.wait(), time.time()]), daemon=True)
    waiting.start()
    with _on_stop_signals(lambda: None if via_srun else process.terminate()) as signals:
        try:
            stalled = _follow(process, waiting, poll, stall_minutes, program, signals)
        finally:
            if via_srun:
                process.terminate()  # only srun can end the processes on other nodes
                waiting.join(SECONDS_TO_DIE)
            with suppress(psutil.Error):  # these may have cleared their environment
                below = psutil.Process(process.pid).children(True) if waiting.is_alive() else []
                signal_all(below, signal.SIGKILL)
            process.kill()
            kill_processes_of(channel.folder)
            waiting.join()
    return Ending(process.returncode, stalled, bool(signals), ended[1])


def _start(program: Program, channel: Channel, output: IO[str] | int) -> subprocess.Popen[bytes]:
    with ExitStack() as stack:
        if program.cores:  # a new process inherits this thread's cores
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, program.cores)
        marked = program.variables | {CHANNEL_VARIABLE: str(channel.folder)}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return subprocess.Popen(program.words, env=marked, cwd=program.folder, **streams)


def kill_processes_of(folder: Path) -> None:
    """Find a run's processes by their environment, which also finds those whose parent is gone."""
    for _ in range(2):  # a process may start another while the first round is looking
        everyone = psutil.process_iter(["environ"])
        found = [
            p for p in everyone if (p.info["environ"] or {}).get(CHANNEL_VARIABLE) == str(folder)
        ]
        if not found:
            return
        signal_all(found, signal.SIGKILL)
        wait_for(found, SECONDS_TO_DIE)  # the next run needs the GPU's memory


@contextmanager
def watchdog(folder: Path) -> Iterator[None]:
    """Have watchdog.py finish this run if this process is killed.

    Until then the watchdog is only a shell that waits for a pipe to close, so it costs nothing.
    """
    waiting = ["sh", "-c", 'trap "" INT TERM; read -r _; exec "$@"', "sh"]
    command = [*waiting, sys.executable, "-m", "timetrial.launch.watchdog", str(folder)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env=own_environment(), start_new_session=True
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def _follow(
    process: subprocess.Popen[bytes],
    waiting: Thread,
    poll: Callable[[], Progress],
    stall_minutes: float,
    program: Program,
    signals: list[int],
) -> bool:
    """Wait until the process ends or overstays, or return True once it has stalled.

    Count polls, not seconds, so that a job suspended by the scheduler is not taken for hung.
    """
    last, unchanged, leaving = None, 0, 0.0
    while waiting.is_alive() and leaving < program.seconds_to_leave + SECONDS_AFTER_SIGTERM:
        progress = poll()
        last, unchanged = progress, unchanged + 1 if progress == last else 0
        least = MINUTES_TO_START if progress.state == "starting" else 0
        if unchanged * POLL_SECONDS > max(stall_minutes, least) * 60:
            return True
        if leaving == program.seconds_to_leave:
            process.terminate()
        leaving += POLL_SECONDS if signals or progress.state == "finishing" else 0
        waiting.join(POLL_SECONDS)
    return False


@contextmanager
def _on_stop_signals(ask_to_stop: Callable[[], None]) -> Iterator[list[int]]:
    """Survive SIGTERM and Ctrl-C, so that the run has time to save a checkpoint."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if not received:
            ask_to_stop()
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
