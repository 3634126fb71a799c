"""What a run's launcher and its processes tell each other, through a temporary folder."""

import json
import mmap
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from timetrial.common.files import discard, remove_folder
from timetrial.common.plain_json import from_plain, to_json
from timetrial.launch.config import RunConfig
from timetrial.launch.protection.system import short_link
from timetrial.records.parts import Measurement

CHANNEL_VARIABLE = "TIMETRIAL_CHANNEL"  # the folder; it also marks every process of the run
STATES = ("starting", "warming up", "training", "evaluating", "probing", "finishing")
CHECKING = "checking "  # before a workload's name, in the output of measure/preflight.py
COMPILER_FAILED = "compile: it fails on this model"
CAPTURE_FAILED = "its step could not be captured"
PROFILED_STEPS = 10
RESERVED_BYTES = 2**19
_COUNTERS = struct.Struct("qqq")


class InterruptedRunError(Exception):
    """The run was told to stop. Launching it again continues from its last checkpoint."""


class StoppedWhenDoneError(InterruptedRunError):
    """The run was told to stop after its timed steps, and has its record. No other may follow."""

    def __init__(self, record: Path) -> None:
        super().__init__("stopped after its timed steps, which are recorded")
        self.record = record


class Progress(NamedTuple):
    state: str
    step: int = 0
    steps: int = 0
    output: int = 0  # bytes, for a command that has no other sign of life


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sent = 0  # bytes of measurements
        self._config = folder / "config.json"
        self._measurements = folder / "measurements.jsonl"
        self._error = folder / "error.txt"
        self._interrupted = folder / "interrupted"
        self.trace = folder / "trace.json"  # measure/hook/profiler.py writes one of these two
        self.no_trace = folder / "no-trace.txt"
        counters = folder / "progress"
        if not counters.exists():
            counters.write_bytes(bytes(_COUNTERS.size))
            # The space is taken now, so that a disk that fills up cannot cost the measurement.
            self._measurements.write_bytes(b" " * RESERVED_BYTES)
        # Shared memory, so that the timed loop reports a step without a system call.
        with counters.open("r+b") as file:
            self._counters = mmap.mmap(file.fileno(), 0)

    def send_config(self, config: RunConfig) -> None:
        self._config.write_text(to_json(config))

    def config(self) -> RunConfig:
        return from_plain(RunConfig, json.loads(self._config.read_text()))

    def send_progress(self, state: str, step: int = 0, steps: int = 0) -> None:
        _COUNTERS.pack_into(self._counters, 0, STATES.index(state), step, steps)

    def progress(self) -> Progress:
        state, step, steps = _COUNTERS.unpack_from(self._counters)
        return Progress(STATES[state], step, steps)

    def send_measurement(self, measurement: Measurement) -> None:
        """Add a line after the earlier ones, which stay valid if this process is killed."""
        with self._measurements.open("r+b") as file:
            file.seek(self._sent)
            self._sent += file.write(f"{to_json(measurement)}\n".encode())

    def measurement(self) -> dict[str, Any] | None:
        """The last one that was sent whole, with None for numbers that are not finite."""
        *whole_lines, _unfinished = self._measurements.read_bytes().split(b"\n")
        for line in reversed(whole_lines):
            with suppress(ValueError):  # two ranks that ran out of memory wrote over each other
                return json.loads(line, parse_constant=lambda _: None)
        return None

    def send_error(self, message: str, *, interrupted: bool = False) -> None:
        """Keep only the first error, since the other ranks fail because of it."""
        with suppress(OSError), self._error.open("x", encoding="utf-8") as file:
            file.write(message)
            if interrupted:
                self._interrupted.touch()

    def error(self) -> str | None:
        return self._error.read_text(encoding="utf-8") if self._error.exists() else None

    def was_interrupted(self) -> bool:
        return self._interrupted.exists()


def remove_channel(folder: Path) -> None:
    discard(short_link(folder))
    remove_folder(folder)
