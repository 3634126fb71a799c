"""The keys of a study file. config/README.md describes each of them.

Fingerprints leave defaults out, so changing a default of Workload, Target or Dataset would pass
old records off as new work. Add keys; never change a default.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from timetrial.study.catalog import named_datasets, task_annotations
from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.fields import Count, Minutes, Name, Names, Number, Settings, one_of
from timetrial.study.recipe import Recipe, by_name, require_unchanged_built_in

NO_RUNS = "none"
CORES_PER_GPU = 8
CHECKPOINT_MINUTES = 15
# What a target asks of a scheduler. These keys are in no fingerprint and no record.
QUEUE_KEYS = {"gpu_type", "gpu_product", "partition", "image", "memory_gb", "hours"}

Size = tuple[int, int]  # height, width


class Dataset(Settings):
    path: Path | None = None
    format: str | None = None
    ignore_label: Annotated[int, Field(ge=0, le=65535)] | None = None

    def reading_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)


class Workload(Settings):
    task: str
    model: str
    dataset: Name
    backbone: str | None = None
    weights: str | None = None
    model_args: dict[str, JsonValue] = {}
    image_size: Size | None = None
    batch_size: Count = 32
    micro_batch: Count | None = None
    epochs: Count | None = None
    steps: Count | None = None
    optimizer: Annotated[str, one_of("optimizer", "adamw", "sgd")] = "adamw"
    lr: Annotated[Number, Field(gt=0)] = 1e-3
    weight_decay: Annotated[Number, Field(ge=0)] = 0.01
    lr_warmup: Annotated[Number, Field(ge=0, le=1)] = 0.1
    clip_grad: Annotated[Number, Field(gt=0)] | None = None
    flip: bool = True
    crop: Annotated[Number, Field(gt=0, le=1)] = 1.0
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @model_validator(mode="before")
    @classmethod
    def _one_length(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = [key for key in ("epochs", "steps") if data.get(key) is not None]
        if len(given) == 2:
            raise InputError("both 'epochs' and 'steps' are set. Keep one of them.")
        return data if given else {**data, "epochs": 1}

    @field_validator("task")
    @classmethod
    def _known_task(cls, task: str) -> str:
        return require_choice(task, task_annotations(), "task")

    @field_validator("weights")
    @classmethod
    def _hub_name(cls, weights: str | None) -> str | None:
        if weights is not None and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", weights):
            raise InputError(
                f"'{weights}' is not a Hugging Face name such as timm/resnet18.a1_in1k. "
                "Leave the key out to train from scratch."
            )
        return weights

    @field_validator("image_size", mode="before")
    @classmethod
    def _height_and_width(cls, size: Any) -> Any:
        if size is None:
            return None
        sides = size if isinstance(size, list | tuple) else [size, size]
        if len(sides) != 2 or not all(re.fullmatch(r"[1-9]\d*", str(side)) for side in sides):
            raise InputError(f"'{size}' is not a size. Write 224, or [height, width].")
        return sides

    @property
    def annotation(self) -> str:
        return task_annotations()[self.task]

    def total_steps(self, train_samples: int) -> int:
        return self.steps or (self.epochs or 1) * (train_samples // self.batch_size)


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


class Study(Settings):
    name: Name
    workloads: Annotated[dict[Name, Workload], Field(min_length=1)]
    targets: Annotated[dict[Name, Target], Field(min_length=1)] | None = None  # None is `auto`
    datasets: dict[Name, Dataset] = {}
    recipes: Annotated[dict[Name, Recipe], Field(min_length=1)] = {"tuned": Recipe()}
    baseline: str | None = None
    repeats: Count = 3
    measure: Names | None = None
    data_dir: Path = Path("data")
    checkpoint_minutes: Minutes = CHECKPOINT_MINUTES

    @field_validator("targets", mode="before")
    @classmethod
    def _auto(cls, targets: Any) -> Any:
        if isinstance(targets, str | list) and targets != "auto":
            raise InputError("write 'auto', or names with settings, such as `gpu: {device: cuda}`.")
        return None if targets == "auto" else targets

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
                if problem := uneven_batch(workload, target_name, target):
                    raise InputError(f"workloads.{name}.batch_size: {problem}")
        for name, recipe in self.recipes.items():
            with about(f"recipes.{name}: "):
                require_unchanged_built_in(name, recipe)
        if len({name.lower() for name in self.recipes}) < len(self.recipes):
            raise InputError("recipes: two names differ only in letter case. Rename one of them.")
        require_distinct([*self.workloads, *(self.targets or {})])
        return self

    def dataset(self, name: str) -> Dataset:
        return self.datasets.get(name, Dataset())

    @property
    def results(self) -> Path:
        return Path("results") / self.name

    @property
    def runs_dir(self) -> Path:
        return self.results / "runs"


def uneven_batch(workload: Workload, target_name: str, target: Target) -> str | None:
    batch, processes = workload.batch_size, target.ranks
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
    share = workload.batch_size // target.ranks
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
