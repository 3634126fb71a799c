"""The disposable files through which one call of Snakemake talks to its jobs.

Snakemake deletes a job's outputs when it starts and when it fails, so no record, store or download
is ever an output. Jobs leave receipts here instead, in a folder of their own for each call.
"""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from timetrial.study.settings import Study
from timetrial.study.spec import Cell, Spec


class Work(BaseModel):
    """What one call set out to do. Jobs read this, so a study edited meanwhile changes nothing."""

    study: Study
    runs: list[Spec]
    unserved: dict[str, str]
    scheduler: str | None
    files: list[Path]
    settings: list[str]  # from --config, less `measure`
    needs_data: list[str] = []  # workloads whose data and weights must be fetched and prepared
    runs_left: list[int] = []  # in a check: how many real runs each trial stands for

    @property
    def is_trial(self) -> bool:
        return any(spec.trial for spec in self.runs)


class Outcome(BaseModel):
    """What one call left behind, and the digest of all that the report was built from."""

    study: Study
    digest: str
    caveats: list[str]


@dataclass(frozen=True)
class Scratch:
    folder: Path

    @staticmethod
    def root(study_name: str) -> Path:
        return Path(".timetrial") / study_name

    @property
    def work_file(self) -> Path:
        return self.folder / "work.json"

    @property
    def outcome_file(self) -> Path:
        return self.folder / "outcome.json"

    @property
    def problem_file(self) -> Path:
        return self.folder / "problem.txt"

    def spec_file(self, run: str) -> Path:
        return self.folder / "specs" / f"{run}.json"

    def receipt(self, stage: str, name: str) -> Path:
        return self.folder / stage / f"{name}.done"

    def work(self) -> Work:
        return Work.model_validate_json(self.work_file.read_bytes())

    def outcome(self) -> Outcome | None:
        try:
            return Outcome.model_validate_json(self.outcome_file.read_bytes())
        except (OSError, ValueError):
            return None


def crash_file(root: Path, cell: Cell, fingerprint: str) -> Path:
    """Holds the last try's Crash, or nothing if it left a record."""
    return root.joinpath("crashes", *cell, f"{fingerprint}.json")


def run_name(number: int, spec: Spec) -> str:
    """Names a run's spec, receipt and log."""
    return f"{'/'.join(spec.cell)}/r{spec.repeat}-run{number}"


def run_number(name: str) -> int:
    return int(name.rpartition("-run")[2])
