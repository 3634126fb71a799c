"""What a run's launcher and its processes tell each other, through a temporary folder."""

import mmap
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from timetrial.study.files import write_atomically
from timetrial.study.record import Record
from timetrial.study.spec import Spec

PHASES = ("starting", "warming up", "training", "evaluating", "probing")
COMPILER_FAILED = "compile: it fails on this model"
_COUNTERS = struct.Struct("qqq")


class InterruptedRunError(Exception):
    """The run was told to stop. The same spec takes it up at its last checkpoint."""


class Assignment(BaseModel):
    spec: Spec
    run_id: str
    launched: float  # Unix time, so that the start-up clock covers torchrun and the imports
    may_compile: bool = True


class Progress(NamedTuple):
    phase: str
    step: int = 0
    steps: int = 0


class Handover:
    def __init__(self, folder: Path) -> None:
        self._assignment, self._error = folder / "assignment.json", folder / "error.txt"
        self._interrupted, counters = folder / "interrupted", folder / "progress"
        self._kept = folder / "record.json"
        if not counters.exists():
            counters.write_bytes(bytes(_COUNTERS.size))
        # Shared memory, so that the timed loop reports a step without a system call.
        with counters.open("r+b") as file:
            self._counters = mmap.mmap(file.fileno(), 0)

    def assign(self, assignment: Assignment) -> None:
        self._assignment.write_text(assignment.model_dump_json(), encoding="utf-8")

    def assignment(self) -> Assignment:
        return Assignment.model_validate_json(self._assignment.read_bytes())

    def report(self, phase: str, step: int = 0, steps: int = 0) -> None:
        _COUNTERS.pack_into(self._counters, 0, PHASES.index(phase), step, steps)

    def progress(self) -> Progress:
        phase, step, steps = _COUNTERS.unpack_from(self._counters)
        return Progress(PHASES[phase], step, steps)

    def report_error(self, message: str, *, interrupted: bool = False) -> None:
        """The first error is kept: the other ranks fail only because of it."""
        with suppress(OSError), self._error.open("x", encoding="utf-8") as file:
            file.write(message)
            if interrupted:
                self._interrupted.touch()

    def keep(self, record: Record) -> None:
        with suppress(OSError):  # a full temporary folder must not cost the measurement
            write_atomically(self._kept, record.model_dump_json())

    def kept(self) -> Record | None:
        return Record.model_validate_json(self._kept.read_bytes()) if self._kept.exists() else None

    def was_interrupted(self) -> bool:
        return self._interrupted.exists()

    def error(self) -> str | None:
        return self._error.read_text(encoding="utf-8") if self._error.exists() else None
