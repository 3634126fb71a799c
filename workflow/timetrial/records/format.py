"""The record format. docs/reference/results.md describes each field.

Every format must stay readable. Add optional fields freely. Raise FORMAT, and write a migration,
only when an existing field has to change its meaning.
"""

from typing import Any, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_serializer, model_validator

from timetrial.records import parts
from timetrial.study.settings import MEASUREMENT, Purpose
from timetrial.study.spec import Cell, Turn

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    format: int = FORMAT
    protocol: int | None = None  # None if it was measured by code that was never released
    run_id: str
    fingerprint: str
    workload: str
    target: str
    recipe: str
    repeat: int
    status: parts.Status
    started: AwareDatetime
    turn: Turn | None = None
    samples: int | None = None
    amount: parts.Amount | None = None
    resumes: int = 0
    checkpoints: int | None = None
    purpose: Purpose = MEASUREMENT
    clocks: parts.Clocks
    quality: parts.Quality
    settings: dict[str, dict[str, Any]]
    effective: parts.Effective
    overridden: dict[str, list[str]] | None = None  # each switch as we set it, and as we found it
    dataset: parts.DatasetFacts | None  # None for a command
    hardware: parts.Hardware
    libraries: dict[str, str]
    environment: dict[str, str] | None = None
    imports: dict[str, str] | None = None  # a hash of each of the user's files that the run used
    hashes: parts.Hashes
    losses: parts.Losses
    phases: list[dict[str, float]] = []  # the training clock's seconds, for each rank
    usage: parts.Usage = Field(default_factory=parts.Usage)
    probes: parts.Probes = Field(default_factory=parts.Probes)
    evaluations: list[parts.Evaluation] = []
    reached: bool | None = None
    script: parts.Script | None = None
    profile: parts.Profile | None = None
    git: parts.GitState | None = None
    variable_rules: int | None = None  # the edition of common/secrets.py; None for the first
    # From a file beside an old record. older.py explains it.
    noted_variables: dict[str, str] | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _finished_runs_are_timed(self) -> Self:
        if any(each is not None and each <= 0 for each in (self.clocks.train, self.clocks.total)):
            raise ValueError("a time must be above zero")
        if self.status == "ok" and self.purpose.is_timed and not self.speed:
            raise ValueError("a finished run needs its samples and its training time")
        if not all(self.settings.get(part) for part in ("workload", "target", "recipe")):
            raise ValueError("it needs the settings of its workload, target and recipe")
        if self.status == "ok" and not self.script and not self.effective.processes:
            raise ValueError("a finished run needs the settings that were in effect")
        if self.reached and not self.evaluations:
            raise ValueError("a run that reached its target needs its evaluations")
        return self

    @field_serializer("effective")
    def _as_stored(self, effective: parts.Effective) -> dict[str, Any]:
        return effective.as_stored()

    @property
    def cell(self) -> Cell:
        return self.workload, self.target, self.recipe

    @property
    def samples_per_second(self) -> float | None:
        """The throughput from which every speedup is computed. measure/loop.py finds both parts."""
        if self.status != "ok" or not self.samples or not self.clocks.train:
            return None
        return self.samples / self.clocks.train

    @property
    def device_busy(self) -> float | None:
        """The share of the training time in which the GPU ran a kernel."""
        share = self.usage.busy_by_kernels or self.usage.busy_by_nvml
        return None if share is None else min(1, share)

    def per_sample(self, unit: str) -> float | None:
        """The mean real `tokens` or `audio_seconds` of a trained sample."""
        if self.amount and self.samples:
            return self.amount.real / self.samples if unit == self.amount.unit else None
        return self.effective.sequence_length if unit == "tokens" else None

    @property
    def rules(self) -> int | None:
        """The edition of the rules of `tuned` or its layers that the run followed, if any."""
        if self.script or not self.effective.processes:
            return None
        if self.settings["recipe"].get("base") == "tuned":
            return self.effective.rules or 1
        return (self.effective.rules or 2) if self.effective.fast_layers else None

    @property
    def is_timed_whole(self) -> bool:
        """Whether it is of a command in which no step was timed. That has no throughput."""
        return bool(self.script and self.script.timed_by == "whole")

    @property
    def timed_seconds(self) -> float | None:
        return self.clocks.total if self.is_timed_whole else self.clocks.train

    @property
    def speed(self) -> float | None:
        """What a ratio compares: the throughput, or else whole commands a second."""
        if not self.is_timed_whole:
            return self.samples_per_second
        return 1 / self.clocks.total if self.status == "ok" and self.clocks.total else None

    def samples_in(self, split: str) -> int:
        return self.dataset.splits[split].samples if self.dataset else 0
