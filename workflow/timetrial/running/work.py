"""What one call sets out to do with a study, and the disposable folder in which it keeps notes."""

import uuid
from itertools import product
from pathlib import Path

from pydantic import BaseModel

from timetrial.study.settings import Study
from timetrial.study.spec import Cell, Spec

# In a call's folder.
OUTCOME = "outcome.json"
SUMMARY = "summary.txt"
DOCUMENTS = "documents.txt"  # the names of the Markdown and LaTeX files that it wrote
SECONDS = "seconds.txt"  # that each finished run has taken


def state_folder(study_name: str) -> Path:
    """It holds the folder of each call, and what one call leaves for the next."""
    return Path(".timetrial") / study_name


def new_call(state: Path) -> Path:
    return state / f"call-{uuid.uuid4().hex[:8]}"


class Work(BaseModel):
    """Jobs read this and not the study file, so editing that meanwhile is safe."""

    study: Study
    folder: Path  # the call's
    runs: list[Spec]
    unserved: dict[str, str] = {}  # what cannot run here, and why
    scheduler: str | None = None
    slurm_extra: str = ""
    files: list[Path] = []  # of the study
    settings: list[str] = []  # from --config, less `measure`
    needs_data: list[str] = []  # workloads whose data and weights must be fetched and prepared
    may_be_stale: list[str] = []  # measured workloads whose data has changed, or is not prepared
    figures: dict[str, Path] = {}  # each with its notebook
    seconds: dict[str, float] = {}  # that earlier runs took, by `pace_key`
    runs_left: list[int] = []  # in a check: how many real runs each trial stands for

    @property
    def is_trial(self) -> bool:
        return any(spec.trial for spec in self.runs)

    @property
    def cells(self) -> list[Cell]:
        """Those that need data for their runs; or, for `snakemake prepare`, all that need data."""
        of_runs = [spec.cell for spec in self.runs if spec.workload_name in self.needs_data]
        if of_runs:
            return list(dict.fromkeys(of_runs))
        return list(product(self.needs_data, self.study.targets or {}, self.study.recipes))

    @property
    def checked_folder(self) -> Path:
        """It has a file for each model that has passed its check, in any call."""
        return self.folder.parent / "checked"

    def run_name(self, number: int) -> str:
        """The name of a run's files. Runs are numbered from 1."""
        spec = self.runs[number - 1]
        return f"{'/'.join(spec.cell)}/r{spec.repeat}-run{number}"


class Outcome(BaseModel):
    """The report's caveats, and a digest that changes whenever its tables or figures would."""

    digest: str
    caveats: list[str]
    has_stale_records: bool


def read_outcome(call: Path) -> Outcome:
    return Outcome.model_validate_json((call / OUTCOME).read_bytes())
