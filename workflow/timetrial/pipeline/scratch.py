"""The disposable files through which one invocation of Snakemake talks to its jobs."""

from dataclasses import dataclass
from pathlib import Path

from timetrial.running.work import OUTCOME, Work


@dataclass(frozen=True)
class Scratch:
    folder: Path

    @property
    def work_file(self) -> Path:
        return self.folder / "work.json"

    @property
    def outcome_file(self) -> Path:
        return self.folder / OUTCOME

    @property
    def problem_file(self) -> Path:
        """Where a job that fails leaves its message for the user."""
        return self.folder / "problem.txt"

    @property
    def measured_file(self) -> Path:
        """The output of the one job that does all runs on this machine."""
        return self.folder / "measured"

    def spec_file(self, run: str) -> Path:
        return self.folder / "specs" / f"{run}.json"

    def wave_file(self, wave: str) -> Path:
        """The names of the runs that were added after that many waves of runs."""
        return self.folder / "waves" / f"{wave}.txt"

    def receipt(self, run: str) -> Path:
        return self.folder / "receipts" / f"{run}.done"

    def work(self) -> Work:
        return Work.model_validate_json(self.work_file.read_bytes())
