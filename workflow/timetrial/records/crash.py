"""Why a run left no record."""

from pathlib import Path

from pydantic import BaseModel

from timetrial.common.files import write_atomically


class Crash(BaseModel):
    run: str
    reason: str
    log: str | None = None

    def __str__(self) -> str:
        return f"{self.run}: {self.reason}" + (f"\n    log: {self.log}" if self.log else "")


def read_crash(file: Path) -> Crash | None:
    text = file.read_bytes() if file.exists() else b""
    return Crash.model_validate_json(text) if text else None


def write_crash(file: Path, crash: Crash | None) -> None:
    write_atomically(file, crash.model_dump_json() if crash else "")
