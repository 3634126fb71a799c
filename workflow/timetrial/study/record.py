"""The record format. docs/records.md describes each field.

Every format must stay readable: add optional fields, and raise FORMAT, with a migration, only
when an existing field has to change its meaning.
"""

from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, PositiveFloat, model_validator

from timetrial.study.settings import MEASUREMENT, Purpose
from timetrial.study.spec import Cell

FORMAT = 1
# How runs are measured. Raising it makes every earlier record stale, so raise it only when a
# measurement would change: the samples, the arithmetic, or what a clock covers.
PROTOCOL = 1
# The first release wrote no protocol number, but a hash of its source text for each task.
FIRST_RELEASE = ("e90b0890dc58", "fbf12381b961", "4b7f993b8ce9", "70990814b488", "cfa962d7f2c3")


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Clocks(Part):
    """Seconds. None for a phase that the run did not finish."""

    startup: float | None = None
    warmup: float | None = None
    train: PositiveFloat | None = None
    train_by_events: float | None = None
    evaluation: float | None = None
    checkpoint: float | None = None
    total: PositiveFloat | None = None


class Losses(Part):
    """Means over the global batch. None where the loss was not finite."""

    first: list[float | None] = []
    last: float | None = None
    curve_steps: list[int] = []
    curve_seconds: list[float] = []
    curve_losses: list[float | None] = []


class Quality(Part):
    metric: str
    scores: dict[str, float | None] = {}
    samples: int | None = None
    error: str | None = None

    @property
    def value(self) -> float | None:
        return self.scores.get(self.metric)


class Evaluation(Part):
    """One look at the validation split, on the way to a quality target."""

    step: int
    samples: int
    seconds: float  # of training and evaluation, this one included
    quality: float | None


class Usage(Part):
    peak_host_bytes: int | None = None  # of the largest process
    peak_device_bytes: int | None = None  # of the fullest GPU
    joules: float | None = None
    energy_scope: str | None = None
    cpu_share_of_others: float | None = None


class Probes(Part):
    """Taken outside the clocks. Rates are for all ranks together."""

    untrained_output: list[float] | None = None
    forward_flops_per_sample: float | None = None
    compute_samples_per_second: float | None = None
    input_samples_per_second: float | None = None
    matmul_flops_per_second: float | None = None
    largest_batch: int | None = None


class SplitCounts(Part):
    samples: int
    objects: int | None = None
    skipped: int = 0


class DatasetFacts(Part):
    layout: str
    annotation: str
    classes: int
    splits: dict[str, SplitCounts]
    notes: list[str] = []


class Hardware(Part):
    cpu: str
    cores: int
    arch: str
    memory_bytes: int
    system: str
    gpus: list[str] = []
    gpu_memory_bytes: int | None = None
    gpu_driver: str | None = None
    gpu_busy: bool | None = None


class Hashes(Part):
    data: str
    code: str
    order: str | None = None
    weights: str | None = None


class Record(Part):
    format: int = FORMAT
    protocol: int | None = None  # None: measured by code that was never released
    run_id: str
    fingerprint: str
    workload: str
    target: str
    recipe: str
    repeat: int
    status: Literal["ok", "oom", "diverged"]
    started: AwareDatetime
    samples: int | None = None
    resumes: int = 0
    checkpoints: int | None = None
    purpose: Purpose = MEASUREMENT
    clocks: Clocks
    quality: Quality
    settings: dict[str, dict[str, Any]]
    effective: dict[str, Any]
    dataset: DatasetFacts
    hardware: Hardware
    libraries: dict[str, str]
    hashes: Hashes
    losses: Losses
    phases: list[dict[str, float]] = []  # the training clock's seconds, for each rank
    usage: Usage = Usage()
    probes: Probes = Probes()
    evaluations: list[Evaluation] = []
    reached: bool | None = None

    @model_validator(mode="after")
    def _finished_runs_are_timed(self) -> Self:
        is_timed = self.samples and self.clocks.train
        if self.status == "ok" and not is_timed and not self.purpose.largest_batch:
            raise ValueError("a finished run needs its samples and its training time")
        if self.reached and not self.evaluations:
            raise ValueError("a run that reached its target needs its evaluations")
        return self

    @model_validator(mode="after")
    def _first_release_is_protocol_1(self) -> Self:
        if self.protocol is None and self.hashes.code in FIRST_RELEASE:
            self.protocol = 1
        return self

    @property
    def cell(self) -> Cell:
        return self.workload, self.target, self.recipe

    @property
    def samples_per_second(self) -> float | None:
        if self.status != "ok" or not self.samples or not self.clocks.train:
            return None
        return self.samples / self.clocks.train
