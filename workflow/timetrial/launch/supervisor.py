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
from typing import IO, NamedTuple

import psutil

from timetrial.common.processes import signal_all, wait_for
from timetrial.launch.channel import CHANNEL_VARIABLE, Channel, Progress
from timetrial.launch.command import Program
from timetrial.launch.environment import own_environment

POLL_SECONDS = 0.5
MINUTES_TO_START = 10  # imports from a cold network disk can take that long
SECONDS_TO_DIE = 30
SECONDS_AFTER_SIGTERM = 3
LARGEST_LOG_BYTES = 8 * 2**20
KEPT_BYTES = 2**20  # at each end of a larger log


class Ending(NamedTuple):
    code: int
    stalled: bool
    signalled: float | None  # when a stop signal came. Both are in Unix time.
    time: float

    def __str__(self) -> str:
        if self.code == -signal.SIGKILL:
            return "it was killed, which often means that the host ran out of memory"
        if self.code < 0:
            return f"it ended on {signal.Signals(-self.code).name}"
        return f"it exited with code {self.code}"


class Waiter(Thread):
    """Waits for a process, so that the moment of its end is known better than a poll could tell."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        super().__init__(daemon=True)
        self.process = process
        self.ended = 0.0  # Unix time

    def run(self) -> None:
        self.process.wait()
        self.ended = time.time()


def supervise(
    program: Program,
    channel: Channel,
    output: IO[str] | int,
    poll: Callable[[], Progress],
    stall_minutes: float,
) -> Ending:
    """Run the program, calling `poll` twice a second, until it ends or stalls."""
    via_srun = program.words[0] == "srun"
    process = None

    def ask_to_stop() -> None:
        if process and not via_srun:  # Slurm signals the ranks itself, and srun would kill them
            process.terminate()

    with _on_stop_signals(ask_to_stop) as signals:
        process = _start(program, channel, output)
        waiter = Waiter(process)
        waiter.start()
        if signals:
            ask_to_stop()
        try:
            stalled = _follow(waiter, poll, stall_minutes, program, signals)
        finally:
            if via_srun:
                process.terminate()  # only srun can end the processes on other nodes
                waiter.join(SECONDS_TO_DIE)
            if waiter.is_alive():
                with suppress(psutil.Error):  # its children may have cleared their environment
                    signal_all(psutil.Process(process.pid).children(recursive=True), signal.SIGKILL)
            process.kill()
            kill_processes_of(channel.folder)
            waiter.join()
    return Ending(
        process.returncode, stalled, signalled=min(signals, default=None), time=waiter.ended
    )


def _start(program: Program, channel: Channel, output: IO[str] | int) -> subprocess.Popen[bytes]:
    with ExitStack() as stack:
        if program.cores:  # a new process inherits this thread's cores, so set them for a moment
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, program.cores)
        return subprocess.Popen(
            program.words,
            env=program.variables | {CHANNEL_VARIABLE: str(channel.folder)},
            cwd=program.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


def kill_processes_of(folder: Path) -> None:
    """Find a run's processes by their environment, which also finds those whose parent is gone."""
    for _ in range(2):  # a process may start another while the first round is looking
        found = []
        for process in psutil.process_iter(["environ"]):
            variables = process.info["environ"] or {}  # None for another user's process
            if variables.get(CHANNEL_VARIABLE) == str(folder):
                found.append(process)
        if not found:
            return
        signal_all(found, signal.SIGKILL)
        wait_for(found, SECONDS_TO_DIE)  # the next run needs the GPU's memory


@contextmanager
def watchdog(folder: Path) -> Iterator[None]:
    """Have watchdog.py finish this run if this process is killed.

    Until then the watchdog is only a shell that waits for a pipe to close, so it costs nothing.
    """
    # `read` returns once our end of the pipe is gone, and `exec` then runs the words after "sh".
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
    waiter: Waiter,
    poll: Callable[[], Progress],
    stall_minutes: float,
    program: Program,
    signals: list[float],
) -> bool:
    """Wait until the process ends or is too slow to leave, or return True once it has stalled.

    Count polls, not seconds, so that a job suspended by the scheduler is not taken for hung.
    """
    last = None
    seconds_unchanged = 0.0
    seconds_leaving = 0.0
    was_terminated = False
    grace_seconds = program.seconds_to_leave
    while waiter.is_alive() and seconds_leaving < grace_seconds + SECONDS_AFTER_SIGTERM:
        progress = poll()
        seconds_unchanged = seconds_unchanged + POLL_SECONDS if progress == last else 0
        last = progress
        minutes = stall_minutes
        if progress.state == "starting":
            minutes = max(minutes, MINUTES_TO_START)
        if seconds_unchanged > minutes * 60:
            return True
        if signals:
            grace_seconds = min(grace_seconds, seconds_leaving + program.seconds_after_signal)
        if seconds_leaving >= grace_seconds and not was_terminated:
            waiter.process.terminate()
            was_terminated = True
        if signals or progress.state == "finishing":
            seconds_leaving += POLL_SECONDS
        waiter.join(POLL_SECONDS)
    return False


@contextmanager
def _on_stop_signals(ask_to_stop: Callable[[], None]) -> Iterator[list[float]]:
    """Survive SIGTERM and Ctrl-C, so that the run can save a checkpoint. Yields their times."""
    received: list[float] = []

    def note(number: int, _: object) -> None:
        if not received:
            ask_to_stop()
        received.append(time.time())

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def shorten_log(log: IO[str]) -> None:
    """Keep only the start and the end. The run shares this file's position, and writes on there."""
    with suppress(OSError, ValueError):  # it may be a terminal or a pipe
        if (size := os.fstat(log.fileno()).st_size) > LARGEST_LOG_BYTES:
            with Path(str(log.name)).open("rb") as file:
                file.seek(size - KEPT_BYTES)
                end = file.read(KEPT_BYTES)
            os.lseek(log.fileno(), KEPT_BYTES, os.SEEK_SET)
            os.ftruncate(log.fileno(), KEPT_BYTES)
            os.write(log.fileno(), b"\n[Output is left out here, to keep the log small.]\n" + end)
