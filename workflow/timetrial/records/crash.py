"""Why a run left no record."""

from pydantic import BaseModel


class Crash(BaseModel):
    run: str
    reason: str
    log: str | None = None

    def __str__(self) -> str:
        return f"{self.run}: {self.reason}" + (f"\n    log: {self.log}" if self.log else "")
