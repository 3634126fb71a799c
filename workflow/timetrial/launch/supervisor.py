"""Run one command to its end: follow its progress, pass on stop signals, and leave no process."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from timetrial.common.processes import signal_all, wait_for
from timetrial.launch.channel import CHANNEL_VARIABLE, Channel, Progress
from timetrial.launch.command import own_environment

POLL_SECONDS = 0.5
MINUTES_TO_START = 10  # imports from a cold network disk can take that long
SECONDS_TO_DIE = 30


class Ending(NamedTuple):
    code: int
    stalled: bool
    signalled: bool


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    channel: Channel,
    log: IO[str],
    on_progress: Callable[[Progress], None],
    stall_minutes: float,
) -> Ending:
    # Slurm signals the ranks itself, and srun would answer a signal by killing them.
    via_srun, marked = command[0] == "srun", {**environment, CHANNEL_VARIABLE: str(channel.folder)}
    process = subprocess.Popen(command, stdout=log, stderr=log, env=marked)
    with process, _on_stop_signals(lambda: None if via_srun else process.terminate()) as signals:
        try:
            stalled = _follow(process, channel, on_progress, stall_minutes)
        finally:
            if via_srun:
                process.terminate()  # only srun can end the processes on other nodes
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_DIE)
            process.kill()
            kill_processes_of(channel.folder)
    return Ending(process.returncode, stalled, bool(signals))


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
    channel: Channel,
    on_progress: Callable[[Progress], None],
    stall_minutes: float,
) -> bool:
    """Wait until the process ends, or return True once it has stalled.

    Count polls, not seconds, so that a job suspended by the scheduler is not taken for hung.
    """
    last, unchanged = None, 0
    while process.poll() is None:
        on_progress(progress := channel.progress())
        last, unchanged = progress, unchanged + 1 if progress == last else 0
        least = MINUTES_TO_START if progress.state == "starting" else 0
        if unchanged * POLL_SECONDS > max(stall_minutes, least) * 60:
            return True
        time.sleep(POLL_SECONDS)  # `wait(timeout)` would wake twenty times a second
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
