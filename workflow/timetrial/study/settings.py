"""The keys of a study file. config/README.md describes each of them.

Fingerprints leave defaults out, so changing a default of Target or Dataset would pass old
records off as new work. Add keys; never change a default.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import GPU_DEVICES, Needs
from timetrial.study.command import Command
from timetrial.study.datasets import named_datasets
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
from timetrial.study.sweep import Point, points_of
from timetrial.study.workload import Workload

NO_RUNS = "none"
CORES_PER_GPU = 8
CHECKPOINT_MINUTES = 15
STALL_MINUTES = 60
REPEATS = 3
PILOT_RUNS = 5
MOST_RUNS = 20_000
SHARE = r"0?\.\d+|\d(\.\d+)?e-\d+"
RUNS_FOR_A_SCORE = 5  # MLPerf's number for its vision benchmarks
# What a target asks of a scheduler, and what it costs. These are in no fingerprint and no record.
QUEUE_KEYS = {
    "gpu_type",
    "gpu_product",
    "partition",
    "image",
    "memory_gb",
    "device_memory_gb",
    "gpus_per_node",
    "hours",
    "price_per_hour",
}


def _slurm_time(hours: object) -> object:
    if found := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", str(hours)):
        days, whole, minutes, seconds = map(int, found.groups("0"))
        return 24 * days + whole + minutes / 60 + seconds / 3600
    if ":" in str(hours):
        raise InputError(f"'{hours}' is not a clear time. Write hours, or HH:MM:SS as for Slurm.")
    return hours


def is_command(workload: Any) -> bool:
    """Tell the two kinds of workload apart, also if `command` is misspelt or swept."""
    if not isinstance(workload, dict):
        return isinstance(workload, Command)
    keys = list(map(str, workload))
    if isinstance(workload.get("sweep"), dict) and "command" in workload["sweep"]:
        return True
    return bool(get_close_matches("command", keys, cutoff=0.8) or {"cmd", "script"} & {*keys})


def _kind_of(workload: Any) -> str:
    return "[command]" if is_command(workload) else "[built-in]"


AnyWorkload = Annotated[
    Annotated[Workload, Tag("[built-in]")] | Annotated[Command, Tag("[command]")],
    Discriminator(_kind_of),
]


class Columns(Settings):
    input: str | None = None
    """The text, prompt, question, messages or audio file."""
    output: str | None = None
    """The label, answer, translation or transcript."""
    context: str | None = None
    """A second text: a question's paragraph, or the other sentence of a pair."""


class Dataset(Settings):
    path: Path | None = None
    """A folder, a zip or tar file, a folder of such files, or a file of text or examples."""
    format: str | None = None
    """The layout of the dataset, if it is not recognised."""
    ignore_label: Annotated[int, Field(ge=0, le=65535)] | None = None
    """The mask value that is neither trained on nor scored. By default, 255."""
    label_files: Names | None = None
    """Patterns for the files that hold the labels, such as `instances_*.json`."""
    image_column: str | None = None
    """The column of a CSV file that names the images."""
    label_column: str | None = None
    """The column of a CSV file that holds the classes."""
    mask_colours: dict[str, Colour] | None = None
    """For masks in colour, the colour of each class."""
    columns: Columns | None = None
    """For text and speech, the columns to read: by name, or by number if there is no header."""

    def reading_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)


class Target(Settings):
    device: Annotated[str, one_of("device", "cpu", "cuda", "mps", "xpu")]
    """The kind of device to train on. AMD's GPUs are `cuda` too, and Intel's are `xpu`."""
    processes: Count = 1
    """Processes on each node. More than one means DDP, with one GPU each."""
    nodes: Count = 1
    """Machines to train on together."""
    threads: Count | None = None
    """Cores for each process. By default, an equal share."""
    micro_batch: Count | None = None
    """The most samples in one forward pass on this target."""
    expect: str | None = None
    """Words that the name of the GPU, or of the CPU, must contain."""
    arch: Annotated[str, one_of("architecture", "amd64", "arm64")] | None = None
    """The CPU architecture that the machine must have."""
    gpu_type: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    """Slurm's GRES type or `any`, or a key of the Kubernetes profile's `gpu_resources`."""
    gpu_product: str | None = None
    """For Kubernetes, the exact product in the node's label."""
    partition: str | None = None
    """Slurm's partition."""
    image: str | None = None
    """A container image, or a `.sif` file."""
    memory_gb: Annotated[Number, Field(gt=0)] | None = None
    """Host memory to request for each node."""
    device_memory_gb: Annotated[Number, Field(gt=0)] | None = None
    """The memory of one GPU, for `timetrial fit`. Common GPUs need no figure."""
    gpus_per_node: Count | None = None
    """The GPUs of one node, so that node-hours count only this target's share of it."""
    hours: Annotated[Number, Field(gt=0), BeforeValidator(_slurm_time)] = 24
    """The time limit of one cluster job."""
    price_per_hour: Annotated[Number, Field(gt=0)] | None = None
    """The price of the whole target, for the cost of a run."""

    @property
    def ranks(self) -> int:
        return self.processes * self.nodes

    @property
    def gpus(self) -> int:
        """For each node."""
        return self.processes if self.device in GPU_DEVICES else 0

    @property
    def needs(self) -> Needs:
        return Needs(self.device, self.processes, self.threads, self.expect, self.arch)

    @property
    def cores_to_request(self) -> int:
        """The cores to request from a scheduler for each node."""
        usual = CORES_PER_GPU if self.gpus else 1
        return self.processes * (self.threads or usual)

    def hardware_settings(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=QUEUE_KEYS, exclude_defaults=exclude_defaults)

    @field_validator("device", mode="before")
    @classmethod
    def _named_as_in_torch(cls, device: Any) -> Any:
        if re.match("gpu|nvidia|amd|rocm|hip", str(device), re.I):
            raise InputError(f"unknown device '{device}'. Did you mean 'cuda'?")
        return device

    @model_validator(mode="after")
    def _its_gpus_fit_a_node(self) -> Self:
        if self.gpus_per_node and not self.gpus:
            raise InputError("'gpus_per_node' is for a target with GPUs. Remove it.")
        if self.gpus > (self.gpus_per_node or self.gpus):
            raise InputError(
                "'processes' counts the GPUs of one node, and is over 'gpus_per_node'."
            )
        return self

    @model_validator(mode="after")
    def _one_apple_gpu(self) -> Self:
        if self.device == "mps" and self.ranks > 1:
            raise InputError("PyTorch has no DDP on 'mps'. Remove 'processes' and 'nodes'.")
        return self


class Purpose(Settings):
    """What a run is for. With none of these keys, it measures the whole workload."""

    forecast: Share | None = None
    largest_batch: bool = False
    explain: bool = False

    @model_validator(mode="after")
    def _only_one(self) -> Self:
        if self.explain and (self.forecast or self.largest_batch):
            raise InputError("a profile is a run of its own. Remove the other key.")
        return self

    @property
    def is_timed(self) -> bool:
        """Whether the run gives a throughput. A cell needs only one run of any other kind."""
        return not (self.largest_batch or self.explain)

    @property
    def label(self) -> str:
        if self.largest_batch:
            return "largest batch"
        if self.explain:
            return "profile"
        return "forecast" if self.forecast else "repeat"


MEASUREMENT = Purpose()
LARGEST_BATCH = Purpose(largest_batch=True)
PROFILE = Purpose(explain=True)


class Published(Settings):
    path: Path


class Study(Settings):
    name: Name
    """Results go to `results/<name>/`."""
    workloads: Annotated[dict[Name, AnyWorkload], Field(min_length=1)]
    """What to train, by name."""
    targets: Annotated[dict[Name, Target], Field(min_length=1)] | None = None  # None is `auto`
    """The hardware to train on, by name. By default `auto`, which is this machine's."""
    datasets: dict[Name, Dataset] = {}
    """Your own datasets, by name."""
    recipes: Annotated[dict[Name, Recipe], Field(min_length=1)] = {"tuned": Recipe()}
    """The software settings to compare: `stock`, `tuned` or your own."""
    only_gpus: bool = False
    """Whether `targets: auto` leaves out the CPU."""
    baseline: str | None = None
    """The target that speedups are relative to."""
    baseline_recipe: str | None = None
    """The recipe that the others are compared with. By default `stock`, or else the first."""
    repeats: Count | Literal["auto"] | None = None
    """Runs of each workload, target and recipe. `auto` takes as many as `margin` needs."""
    margin: Share = 0.05
    """The wanted half-width of a ratio, and the band around 1 that counts as equivalent."""
    max_repeats: Annotated[Count, Field(ge=2)] = 12
    """The most runs that `repeats: auto` asks for."""
    order_seed: int = 0
    """The seed that shuffles the targets and recipes in each round."""
    disturbed: Annotated[str, one_of("choice", "remeasure", "keep")] = "remeasure"
    """Whether disturbed runs are measured again and left out, or kept."""
    measure: Names | None = None
    """Limits new runs to these workloads and targets. `none` only rebuilds the report."""
    data_dir: Path = Path("data")
    """The folder for downloads, pretrained weights and prepared data."""
    checkpoint_minutes: Minutes = CHECKPOINT_MINUTES
    """Minutes of training between checkpoints."""
    stall_minutes: Minutes = STALL_MINUTES
    """A run that makes no progress for this long is ended."""
    forecast: Share | None = None
    """Time only this share of the steps, and project the whole job."""
    probes: bool = True
    """Whether to take short extra measurements after each run."""
    largest_batch: bool = False
    """Whether to search for the largest batch that fits in memory."""
    explain: bool = False
    """Whether to add an untimed run under torch.profiler, which ties a difference to operators."""
    currency: Annotated[str, Field(min_length=1, max_length=20)] = "USD"
    """The currency of `price_per_hour`."""
    published: dict[Name, Published] = {}
    """Other people's results to show in the report, by name."""
    graphcore: bool = False
    """Whether to add Graphcore's MLPerf v1.1 comparison."""
    show: Show = Show()
    """Labels, order, subsets and the look of figures and tables."""
    notebooks: dict[Name, Path] = {}
    """Your own notebooks, by name. One with a built-in figure's name replaces that figure's."""
    sweep_points: SkipJsonSchema[dict[Name, Point]] = {}
    """The workloads that are points of a sweep. It is filled in as the study is read."""

    @model_validator(mode="before")
    @classmethod
    def _expand_sweeps(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("workloads"), dict)):
            return data
        workloads = {}
        points = {}
        for name, typed in data["workloads"].items():
            if not (isinstance(typed, dict) and "sweep" in typed):
                workloads[name] = typed
                continue
            kind = Command if is_command(typed) else Workload
            for own_name, workload, point in points_of(name, typed, kind):
                if own_name in workloads or own_name in data["workloads"]:
                    raise InputError(
                        f"workloads.{name}.sweep: {point.label} could not be told from another "
                        "workload or point. Make them differ in more than a folder or a secret."
                    )
                workloads[own_name] = workload
                points[own_name] = point
            if len(points) > MOST_RUNS:
                break  # `_within_the_limit` refuses it
        if not points:
            return data
        return data | {
            "workloads": workloads,
            "sweep_points": data.get("sweep_points", {}) | points,
        }

    @field_validator("targets", mode="before")
    @classmethod
    def _auto(cls, targets: Any) -> Any:
        if isinstance(targets, str | list) and targets != "auto":
            raise InputError("write 'auto', or names with settings, such as `gpu: {device: cuda}`.")
        return None if targets == "auto" else targets

    @field_validator("repeats", mode="wrap")
    @classmethod
    def _count_or_auto(cls, repeats: Any, validate: Any) -> Any:
        try:
            return validate(repeats.lower() if isinstance(repeats, str) else repeats)
        except ValueError:
            raise InputError("write a whole number of at least 1, or 'auto'.") from None

    @field_validator("margin", mode="before")
    @classmethod
    def _as_a_share(cls, margin: Any) -> Any:
        if not re.fullmatch(SHARE, str(margin)):
            raise InputError("write a share between 0 and 1, such as 0.05 for 5%.")
        return margin

    @field_validator("forecast", mode="before")
    @classmethod
    def _share_or_off(cls, share: Any) -> Any:
        text = str(share).strip().lower()
        if text in ("none", "false", "no", "off", "0"):
            return None
        if not re.fullmatch(SHARE, text):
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
        with about("sweep_points: "):
            for name in self.sweep_points.keys() - self.workloads.keys():
                require_choice(name, self.workloads, "workload")
        for name, workload in self.built_in.items():
            with about(f"workloads.{self.typed_name(name)}.dataset: "):
                require_choice(workload.dataset, [*self.datasets, *named_datasets()], "dataset")
            for target_name, target in (self.targets or {}).items():
                if problem := uneven_batch(workload.on(target_name), target_name, target):
                    raise InputError(f"workloads.{self.typed_name(name)}.batch_size: {problem}")
        for name, recipe in self.recipes.items():
            with about(f"recipes.{name}: "):
                require_unchanged_built_in(name, recipe)
                if recipe.loop_keys and not self.built_in:
                    raise InputError(
                        f"'{recipe.loop_keys[0]}' cannot reach into a command, which follows only "
                        "'changes', 'python' and 'env'. Pass it as an argument of the command."
                    )
                if recipe.changes and len(self.built_in) == len(self.workloads):
                    raise InputError(
                        "'changes' is for a command. For a built-in workload, set keys such as "
                        "'precision' and 'compile'."
                    )
        if self.only_gpus and self.targets:
            raise InputError("only_gpus: it is for `targets: auto`. Remove it.")
        with about("baseline_recipe: "):
            require_choice(self.plain_recipe, self.recipes, "recipe")
        if self.graphcore and "graphcore" in self.published:
            raise InputError("published.graphcore: `graphcore: true` takes that name. Rename it.")
        if len({name.lower() for name in self.recipes}) < len(self.recipes):
            raise InputError("recipes: two names differ only in letter case. Rename one of them.")
        names = [*self.workloads, *self.sweeps]
        require_distinct([*names, *(self.targets or {})])
        self.show.require_known(names, self.targets, self.recipes)
        return self

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        repeats = sum(self.most_repeats(w, each) for w in self.workloads for each in self.purposes)
        targets = len(self.targets) if self.targets else 1
        runs = repeats * targets * len(self.recipes)
        if runs > MOST_RUNS:
            raise InputError(
                f"the study has {runs:,} runs, over the limit of {MOST_RUNS:,}. Lower 'repeats', "
                "sweep fewer values, or divide it into several studies."
            )
        return self

    @property
    def built_in(self) -> dict[str, Workload]:
        """The workloads that timetrial trains itself, as opposed to commands."""
        return {name: each for name, each in self.workloads.items() if isinstance(each, Workload)}

    @cached_property
    def sweeps(self) -> dict[str, list[str]]:
        """For each swept workload, the names of its points."""
        sweeps: dict[str, list[str]] = {}
        for name, point in self.sweep_points.items():
            sweeps.setdefault(point.sweep, []).append(name)
        return sweeps

    def typed_name(self, workload: str) -> str:
        """A workload's name in the study file, which for a point is that of its sweep."""
        point = self.sweep_points.get(workload)
        return point.sweep if point else workload

    def siblings(self, workload: str) -> list[str]:
        """All points of this workload's sweep, or else just this workload."""
        return self.sweeps.get(self.typed_name(workload), [workload])

    def with_points(self, names: Iterable[str]) -> list[str]:
        """The names, with the points of each sweep in place of its own."""
        return list(dict.fromkeys(each for name in names for each in self.sweeps.get(name, [name])))

    @property
    def shown_workloads(self) -> list[str]:
        return self.with_points(self.show.workloads or self.workloads)

    @property
    def plain_recipe(self) -> str:
        usual = "stock" if "stock" in self.recipes else next(iter(self.recipes))
        return self.baseline_recipe or usual

    @property
    def compares_recipes(self) -> bool:
        """With one target and several recipes, speedups are between the recipes."""
        return len(self.targets or ()) == 1 and len(self.recipes) > 1

    @property
    def has_recipes_for_commands(self) -> bool:
        """Whether a command's recipe is worth naming. It follows only `python` and `env`."""
        first, *others = self.recipes.values()
        return bool(others or first.python or first.env)

    @property
    def baseline_label(self) -> str:
        return self.label(self.plain_recipe if self.compares_recipes else self.baseline)

    def dataset(self, name: str) -> Dataset:
        return self.datasets.get(name, Dataset())

    def label(self, name: str | None) -> str:
        point = self.sweep_points.get(str(name))
        if point and name not in self.show.labels:
            return f"{self.label(point.sweep)} ({point.label})"
        return self.show.labels.get(str(name), str(name))

    def repeats_of(self, workload: str, purpose: Purpose) -> int:
        """The runs that a cell needs. With `repeats: auto`, the pilot, which more may follow."""
        work = self.workloads[workload]
        if not purpose.is_timed:
            return 0 if isinstance(work, Command) and unfit(work, purpose) else 1
        has_goal = self._has_goal(workload, purpose)
        if self.repeats == "auto":
            return RUNS_FOR_A_SCORE if has_goal else min(PILOT_RUNS, self.max_repeats)
        return self.repeats or (RUNS_FOR_A_SCORE if has_goal else REPEATS)

    def most_repeats(self, workload: str, purpose: Purpose) -> int:
        if self.repeats != "auto" or not purpose.is_timed or self._has_goal(workload, purpose):
            return self.repeats_of(workload, purpose)
        return self.max_repeats

    def _has_goal(self, workload: str, purpose: Purpose) -> bool:
        return bool(self.workloads[workload].quality_target and not purpose.forecast)

    @property
    def purposes(self) -> list[Purpose]:
        """The kinds of run that the study asks for: timed or forecast, and the untimed ones."""
        purposes = [Purpose(forecast=self.forecast)]
        if self.largest_batch:
            purposes.append(LARGEST_BATCH)
        if self.explain:
            purposes.append(PROFILE)
        return purposes

    @property
    def results(self) -> Path:
        return Path("results") / self.name

    @property
    def runs_dir(self) -> Path:
        return self.results / "runs"


def unfit(command: Command, purpose: Purpose) -> str | None:
    """Why a command cannot be run for this purpose, if it cannot."""
    if purpose.largest_batch:
        return "a command chooses its own batch size"
    if purpose.explain and command.progress:
        return "only a torch optimiser's steps can be profiled, and it is timed by 'progress'"
    if purpose.forecast and not command.steps:
        return "a forecast of a command needs 'steps'"
    return None


def uneven_batch(workload: Workload | Command, target_name: str, target: Target) -> str | None:
    if isinstance(workload, Command):
        return None
    batch = workload.global_batch(target.ranks)
    processes = target.ranks
    if batch % processes == 0:
        return None
    below = batch - batch % processes
    nearest = " or ".join(str(size) for size in (below, below + processes) if size)
    return (
        f"{batch} does not divide among the {processes} processes of target '{target_name}'. "
        f"Did you mean {nearest}?"
    )


def micro_batch(workload: Workload, target: Target) -> int:
    """The samples in one forward pass: the largest allowed divisor of a process's batch."""
    share = workload.global_batch(target.ranks) // target.ranks
    most = min(share, workload.micro_batch or share, target.micro_batch or share)
    return next(size for size in range(most, 0, -1) if share % size == 0)


def require_distinct(names: Iterable[str]) -> None:
    """Refuse names that are equal apart from letter case, which some file systems ignore."""
    seen = set()
    for name in names:
        if name.lower() == NO_RUNS:
            raise InputError(f"'{name}' is reserved for `measure={NO_RUNS}`. Rename it.")
        if name.lower() in seen:
            raise InputError(f"two workloads or targets are named '{name}'. Rename one of them.")
        seen.add(name.lower())
