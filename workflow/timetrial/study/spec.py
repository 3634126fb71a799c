"""One run, fully described: all that `timetrial run` needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from timetrial.common.errors import InputError, about
from timetrial.common.files import digest
from timetrial.study.command import Command, held_words
from timetrial.study.fields import Count, Minutes, Name, Settings, validated
from timetrial.study.recipe import Recipe, built_in, require_unchanged_built_in
from timetrial.study.settings import (
    CHECKPOINT_MINUTES,
    MEASUREMENT,
    STALL_MINUTES,
    AnyWorkload,
    Dataset,
    Purpose,
    Target,
    uneven_batch,
    unfit,
)
from timetrial.study.user_files import read_model_file
from timetrial.study.workload import Workload

Cell = tuple[str, str, str]  # workload, target and recipe names


@dataclass
class Turn:
    """When a run was due in its study's shuffled order."""

    seed: int
    round: int
    place: int  # among the targets and recipes of its workload, and the points of its sweep
    after: list[str] = field(default_factory=list)  # targets that would go first without a shuffle


class Spec(Settings):
    workload_name: Name
    workload: AnyWorkload
    target_name: Name
    target: Target
    recipe: Name = "tuned"
    recipe_settings: Recipe | None = None  # for a recipe of the user's own
    dataset: Dataset = Dataset()
    repeat: Count = 1
    turn: Turn | None = None
    known_runs: list[str] = []  # the records of this repeat that the plan knew, and did not count
    runs_dir: Path
    data_dir: Path = Path("data")
    store: Path | None = None
    downloads_dir: Path | None = None  # if it is not beside `runs_dir`
    checkpoint_minutes: Minutes = CHECKPOINT_MINUTES
    stall_minutes: Minutes = STALL_MINUTES
    purpose: Purpose = MEASUREMENT
    probes: bool = True
    predicted: tuple[int | None, int] | None = None  # the peak and the host's bytes, if known ahead
    trial: bool = False  # a few steps for `timetrial check`; its record never joins a study

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        with about("recipe: "):
            require_unchanged_built_in(self.recipe, self.software)
        if problem := uneven_batch(self.workload, self.target_name, self.target):
            raise InputError(f"workload.batch_size: {problem}")
        if isinstance(self.workload, Command) and (reason := unfit(self.workload, self.purpose)):
            raise InputError(f"purpose: {reason}.")
        if self.workload.open:
            raise InputError("workload.open: a spec is for one target. Make the changes in place.")
        return self

    @property
    def work(self) -> Workload:
        """A built-in workload with this target's global batch, and this repeat's seed."""
        given = self.workload
        assert isinstance(given, Workload)
        changes = {"batch_size": given.global_batch(self.target.ranks), "scaling": "strong"}
        if given.quality_target:
            changes["seed"] = given.seed + self.repeat - 1
        return given.model_copy(update=changes)

    @property
    def software(self) -> Recipe:
        return self.recipe_settings or built_in(self.recipe)

    @property
    def cell(self) -> Cell:
        return self.workload_name, self.target_name, self.recipe

    @property
    def label(self) -> str:
        which = self.purpose.label
        if self.purpose.is_timed:
            which += f" {self.repeat}"
        if not (isinstance(self.workload, Command) and self.recipe == "tuned"):  # which it ignores
            which = f"{self.recipe}, {which}"
        return f"{self.workload_name} on {self.target_name} ({which})"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.workload, self.target, self.software, self.dataset, self.purpose)

    @property
    def folder(self) -> Path:
        return self.runs_dir.joinpath(*self.cell)

    @property
    def checkpoint(self) -> Path:
        name = f"{self.fingerprint}-r{self.repeat}.pt"
        return checkpoint_folder(self.runs_dir, self.cell) / name

    @property
    def downloads(self) -> Path:
        """Where a command's downloads are kept for the study's later runs."""
        return self.downloads_dir or downloads_folder(self.runs_dir)

    def record_path(self, run_id: str) -> Path:
        return self.folder / f"{self.fingerprint}-r{self.repeat}-{run_id}.json"

    def all_settings(self) -> dict[str, dict[str, Any]]:
        return {
            "workload": self.workload.without_paths().model_dump(mode="json", exclude={"job"}),
            "target": self.target.hardware_settings(),
            "recipe": self.software.recorded(),
            "dataset": self.dataset.model_dump(mode="json", exclude={"path"}),
        }


def checkpoint_folder(runs_dir: Path, cell: Cell) -> Path:
    return runs_dir.parent.joinpath("checkpoints", *cell)


def downloads_folder(runs_dir: Path) -> Path:
    return runs_dir.parent / ".downloads"


def read_spec(path: Path) -> Spec:
    with about(f"{path}: "):
        try:
            data = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be read as JSON ({error}).") from None
        return validated(Spec, data)


def fingerprint(
    workload: Workload | Command,
    target: Target,
    recipe: Recipe,
    dataset: Dataset,
    purpose: Purpose = MEASUREMENT,
    variables: Mapping[str, str] | None = None,
    words: list[str] | None = None,
) -> str:
    """A hash of what the user chose. Defaults are left out, so new keys keep old records valid.

    `variables` replace the recipe's, and `words` the command's, to give an earlier release's hash.
    """
    software = recipe.chosen()
    if variables is not None:
        software.pop("env", None)
    if variables:
        software["env"] = dict(variables)
    work = workload.without_paths().model_dump(mode="json", exclude_defaults=True, exclude={"job"})
    if isinstance(workload, Command):  # its files are checked by each record's `imports`
        work["command"] = words or held_words(workload.words)[0]
    elif file := read_model_file(workload.model):
        work["model"] = [file.function, file.text]
    chosen = {
        "workload": work,
        "target": target.hardware_settings(exclude_defaults=True),
        "recipe": software,
        "dataset": dataset.reading_options(),
    }
    return digest(chosen | purpose.model_dump(mode="json", exclude_defaults=True))
