"""When training pauses for a checkpoint: now and then, and when the job is told to stop."""

import signal
import time
from typing import Any

import torch
import torch.distributed as dist

from timetrial.measure.team import Team

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
SECONDS_BETWEEN_VOTES = 1


class Pauses:
    """Ranks must pause after the same step, and a signal may reach only one. So they vote.

    The vote runs between the hosts, about once a second, and never waits for a device.
    """

    def __init__(self, team: Team, minutes_between: float, step_seconds: float) -> None:
        self.stopping = False
        self._signalled = False
        self._interval = minutes_between * 60
        self._hosts: Any = dist.new_group(backend="gloo") if team.size > 1 else None
        self._stride = max(1, int(SECONDS_BETWEEN_VOTES / step_seconds)) if self._hosts else 1
        self.restart()
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_signal)

    def restart(self) -> None:
        self._next = time.monotonic() + self._interval

    def is_due(self, step: int) -> bool:
        if step % self._stride:
            return False
        stop, due = self._signalled, time.monotonic() >= self._next
        if self._hosts:
            votes = torch.tensor([stop, due], dtype=torch.uint8)
            dist.all_reduce(votes, dist.ReduceOp.MAX, self._hosts)
            stop, due = map(bool, votes.tolist())
        self.stopping = stop
        return stop or due

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


def ignore_stop_signals(_: int) -> None:
    """For loader workers: Slurm signals every process, and a dead worker would end the run."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
