"""The keys of a study file. config/README.md describes each of them.

Fingerprints leave defaults out, so changing a default of Target or Dataset would pass old
records off as new work. Add keys; never change a default.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from timetrial.study.catalog import named_datasets
from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.fields import (
    Colour,
    Count,
    Minutes,
    Name,
    Names,
    Number,
    Settings,
    Share,
    one_of,
)
from timetrial.study.recipe import Recipe, by_name, require_unchanged_built_in
from timetrial.study.show import Show
from timetrial.study.workload import Workload

NO_RUNS = "none"
CORES_PER_GPU = 8
CHECKPOINT_MINUTES = 15
STALL_MINUTES = 60
SECONDS_WORTH_SAVING = 120  # a longer run also saves a checkpoint after its last step
REPEATS = 3
MOST_RUNS = 20_000
RUNS_FOR_A_SCORE = 5  # MLPerf's number for its vision benchmarks
# What a target asks of a scheduler, and what it costs. These are in no fingerprint and no record.
QUEUE_KEYS = {
    *("gpu_type", "gpu_product", "partition", "image", "memory_gb", "hours"),
    "price_per_hour",
}


class Dataset(Settings):
    path: Path | None = None
    format: str | None = None
    ignore_label: Annotated[int, Field(ge=0, le=65535)] | None = None
    label_files: Names | None = None
    image_column: str | None = None
    label_column: str | None = None
    mask_colours: dict[str, Colour] | None = None

    def reading_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)


class Target(Settings):
    device: Annotated[str, one_of("device", "cpu", "cuda", "mps")]
    processes: Count = 1
    nodes: Count = 1
    threads: Count | None = None
    micro_batch: Count | None = None
    expect: str | None = None
    arch: Annotated[str, one_of("architecture", "amd64", "arm64")] | None = None
    gpu_type: Annotated[str, Field(pattern=r"^[\w.]+$")] | None = None
    gpu_product: str | None = None
    partition: str | None = None
    image: str | None = None
    memory_gb: Annotated[Number, Field(gt=0)] | None = None
    hours: Annotated[Number, Field(gt=0)] = 24
    price_per_hour: Annotated[Number, Field(gt=0)] | None = None

    @property
    def ranks(self) -> int:
        return self.processes * self.nodes

    @property
    def cores_to_request(self) -> int:
        """From a scheduler, for each node."""
        return self.processes * (self.threads or (CORES_PER_GPU if self.device == "cuda" else 1))

    def hardware_settings(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=QUEUE_KEYS, exclude_defaults=exclude_defaults)

    @model_validator(mode="after")
    def _one_apple_gpu(self) -> Self:
        if self.device == "mps" and self.ranks > 1:
            raise InputError("PyTorch has no DDP on 'mps'. Remove 'processes' and 'nodes'.")
        return self


class Purpose(Settings):
    """What a run is for. With neither key, it measures the whole workload."""

    forecast: Share | None = None
    largest_batch: bool = False


MEASUREMENT = Purpose()
LARGEST_BATCH = Purpose(largest_batch=True)


class Published(Settings):
    path: Path


class Study(Settings):
    name: Name
    workloads: Annotated[dict[Name, Workload], Field(min_length=1)]
    targets: Annotated[dict[Name, Target], Field(min_length=1)] | None = None  # None is `auto`
    datasets: dict[Name, Dataset] = {}
    recipes: Annotated[dict[Name, Recipe], Field(min_length=1)] = {"tuned": Recipe()}
    baseline: str | None = None
    repeats: Count | None = None
    measure: Names | None = None
    data_dir: Path = Path("data")
    checkpoint_minutes: Minutes = CHECKPOINT_MINUTES
    stall_minutes: Minutes = STALL_MINUTES
    forecast: Share | None = None
    probes: bool = True
    largest_batch: bool = False
    currency: Annotated[str, Field(min_length=1, max_length=20)] = "USD"
    published: dict[Name, Published] = {}
    graphcore: bool = False
    show: Show = Show()
    notebooks: dict[Name, Path] = {}

    @field_validator("targets", mode="before")
    @classmethod
    def _auto(cls, targets: Any) -> Any:
        if isinstance(targets, str | list) and targets != "auto":
            raise InputError("write 'auto', or names with settings, such as `gpu: {device: cuda}`.")
        return None if targets == "auto" else targets

    @field_validator("forecast", mode="before")
    @classmethod
    def _share_or_off(cls, share: Any) -> Any:
        text = str(share).strip().lower()
        if text in ("none", "false", "0"):
            return None
        if not re.fullmatch(r"0?\.\d+|\d(\.\d+)?e-\d+", text):
            raise InputError("write the share of the steps to time, such as 0.1, or 'none'.")
        return share

    @field_validator("recipes", mode="before")
    @classmethod
    def _recipes_by_name(cls, recipes: Any) -> Any:
        return by_name(recipes)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name, dataset in self.datasets.items():
            if dataset.path is None and name not in named_datasets():
                raise InputError(f"datasets.{name}: add 'path', the folder that holds the data.")
        for name, workload in self.workloads.items():
            with about(f"workloads.{name}.dataset: "):
                require_choice(workload.dataset, [*self.datasets, *named_datasets()], "dataset")
            for target_name, target in (self.targets or {}).items():
                if problem := uneven_batch(workload.on(target_name), target_name, target):
                    raise InputError(f"workloads.{name}.batch_size: {problem}")
        for name, recipe in self.recipes.items():
            with about(f"recipes.{name}: "):
                require_unchanged_built_in(name, recipe)
        if self.graphcore and "graphcore" in self.published:
            raise InputError("published.graphcore: `graphcore: true` takes that name. Rename it.")
        if len({name.lower() for name in self.recipes}) < len(self.recipes):
            raise InputError("recipes: two names differ only in letter case. Rename one of them.")
        require_distinct([*self.workloads, *(self.targets or {})])
        self.show.require_known(self.workloads, self.targets, self.recipes)
        return self

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        repeats = sum(
            self.repeats_of(name, each) for name in self.workloads for each in self.purposes
        )
        if (runs := repeats * len(self.targets or [1]) * len(self.recipes)) > MOST_RUNS:
            raise InputError(
                f"the study has {runs:,} runs, over the limit of {MOST_RUNS:,}. Lower 'repeats', "
                "or divide it into several studies."
            )
        return self

    def dataset(self, name: str) -> Dataset:
        return self.datasets.get(name, Dataset())

    def label(self, name: str | None) -> str:
        return self.show.labels.get(str(name), str(name))

    def repeats_of(self, workload: str, purpose: Purpose) -> int:
        if purpose.largest_batch:
            return 1
        has_goal = self.workloads[workload].quality_target and not purpose.forecast
        return self.repeats or (RUNS_FOR_A_SCORE if has_goal else REPEATS)

    @property
    def purposes(self) -> list[Purpose]:
        """Of the runs that the study asks for."""
        return [Purpose(forecast=self.forecast), *([LARGEST_BATCH] if self.largest_batch else [])]

    @property
    def results(self) -> Path:
        return Path("results") / self.name

    @property
    def runs_dir(self) -> Path:
        return self.results / "runs"


def uneven_batch(workload: Workload, target_name: str, target: Target) -> str | None:
    batch, processes = workload.global_batch(target.ranks), target.ranks
    if batch % processes == 0:
        return None
    below = batch - batch % processes
    nearest = " or ".join(str(size) for size in (below, below + processes) if size)
    return (
        f"{batch} does not divide among the {processes} processes of target '{target_name}'. "
        f"Did you mean {nearest}?"
    )


def micro_batch(workload: Workload, target: Target) -> int:
    """Samples in one forward pass: a process's share, in the fewest equal parts allowed."""
    share = workload.global_batch(target.ranks) // target.ranks
    most = min(filter(None, [share, workload.micro_batch, target.micro_batch]))
    return next(size for size in range(most, 0, -1) if share % size == 0)


def require_distinct(names: Iterable[str]) -> None:
    """Letter case does not count, because some file systems ignore it."""
    seen = set()
    for name in names:
        if name.lower() == NO_RUNS:
            raise InputError(f"'{name}' is reserved for `measure={NO_RUNS}`. Rename it.")
        if name.lower() in seen:
            raise InputError(f"two workloads or targets are named '{name}'. Rename one of them.")
        seen.add(name.lower())
