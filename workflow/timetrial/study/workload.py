"""The work itself, as the user writes it. config/README.md describes each key.

Fingerprints leave defaults out, so changing one would pass old records off as new work.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from timetrial.study.catalog import is_fraction, task_annotations, task_constant
from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.fields import Count, Name, Number, Settings, one_of, validated
from timetrial.study.own_files import WEIGHTS_SUFFIXES, ModelFile, is_local, model_file_in

TEXT = "text"
IMAGE_KEYS = ("backbone", "image_size", "flip", "crop")
# These define the quality that every entry has to reach.
CLOSED_KEYS = ("task", "dataset", "quality_target", "sequence_length", "seed", "open")

Size = tuple[int, int]  # height, width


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
    sequence_length: Annotated[Count, Field(ge=8)] = 128
    scaling: Annotated[str, one_of("scaling", "strong", "weak")] = "strong"
    quality_target: Annotated[Number, Field(gt=0)] | None = None
    eval_every: Count | None = None
    open: dict[Name, dict[str, Any]] = {}  # changes, by target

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

    @field_validator("model")
    @classmethod
    def _file_with_its_function(cls, model: str) -> str:
        model_file_in(model)
        return model

    @field_validator("weights")
    @classmethod
    def _hub_name_or_file(cls, weights: str | None) -> str | None:
        if weights is None or is_local(weights) or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", weights):
            return weights
        raise InputError(
            f"'{weights}' is not a Hugging Face name such as timm/resnet18.a1_in1k, nor a file "
            f"({', '.join(WEIGHTS_SUFFIXES)}). Leave the key out to train from scratch."
        )

    @field_validator("image_size", mode="before")
    @classmethod
    def _height_and_width(cls, size: Any) -> Any:
        if size is None:
            return None
        sides = size if isinstance(size, list | tuple) else [size, size]
        if len(sides) != 2 or not all(re.fullmatch(r"[1-9]\d*", str(side)) for side in sides):
            raise InputError(f"'{size}' is not a size. Write 224, or [height, width].")
        return sides

    @model_validator(mode="after")
    def _keys_fit_the_task(self) -> Self:
        changed = self.model_dump(exclude_defaults=True)
        for key in IMAGE_KEYS if self.reads_text else ("sequence_length",):
            if key in changed:
                raise InputError(f"'{key}' has no meaning for {self.task}. Remove it.")
        if self.model_file and self.backbone:
            raise InputError("'backbone' is for a library's model. Put it in 'model_args'.")
        size = self.model_args.get("vocab_size", 300)
        if self.reads_text and not (str(size).isdigit() and int(str(size)) >= 300):
            raise InputError("model_args.vocab_size: write a whole number of at least 300.")
        if self.reads_text and self.weights and "vocab_size" in self.model_args:
            raise InputError("model_args.vocab_size: the weights bring their own. Remove it.")
        return self

    @model_validator(mode="after")
    def _reachable_quality(self) -> Self:
        goal, metric = self.quality_target, self.metric
        if goal is None and (self.eval_every or self.open):
            key = "open" if self.open else "eval_every"
            raise InputError(f"'{key}' is for time to quality. Add 'quality_target', or remove it.")
        if goal and is_fraction(metric) and goal > 1:
            raise InputError(
                f"quality_target: {metric} is a fraction. Did you mean {goal / 100:g}?"
            )
        if goal and not is_fraction(metric) and goal <= 1:
            raise InputError(f"quality_target: it is a {metric} here, which is always above 1.")
        return self

    @model_validator(mode="after")
    def _open_entries_keep_the_goal(self) -> Self:
        for target, changes in self.open.items():
            with about(f"open.{target}: "):
                if fixed := [key for key in changes if key in CLOSED_KEYS]:
                    raise InputError(f"an open entry cannot change '{fixed[0]}'. Remove it.")
                entry = self.on(target)
                if self.reads_text and entry.tokenizer != self.tokenizer:
                    raise InputError(
                        "other 'weights' or another 'vocab_size' would change the tokens, and "
                        "with them the meaning of the quality target. Remove it."
                    )
        return self

    def on(self, target: str) -> "Workload":
        """This workload as one target does it: with the changes of its open entry, if any."""
        if not self.open:
            return self
        changes = self.open.get(target, {})
        replaced = {"epochs", "steps"} if changes.keys() & {"epochs", "steps"} else set()
        return validated(Workload, self.model_dump(exclude={"open", *replaced}) | changes)

    @property
    def model_file(self) -> ModelFile | None:
        return model_file_in(self.model)

    def without_paths(self) -> "Workload":
        """For records and reports: each file by its name alone."""
        changes = {"model": Path(self.model).name} if self.model_file else {}
        if self.weights and is_local(self.weights):
            changes["weights"] = Path(self.weights).name
        return self.model_copy(update=changes)

    @property
    def entries(self) -> list["Workload"]:
        return [self, *map(self.on, self.open)]

    def global_batch(self, ranks: int) -> int:
        return self.batch_size * (ranks if self.scaling == "weak" else 1)

    @property
    def annotation(self) -> str:
        return task_annotations()[self.task]

    @property
    def metric(self) -> str:
        return task_constant(self.task, "METRIC")

    @property
    def reads_text(self) -> bool:
        return self.annotation == TEXT

    @property
    def tokenizer(self) -> str | int:
        """The name of the weights that bring it, or the size of the one that is learned."""
        size = self.model_args.get("vocab_size") or task_constant(self.task, "VOCABULARY")
        return self.weights or int(str(size))

    def is_reached_by(self, quality: float | None) -> bool:
        if quality is None or self.quality_target is None:
            return False
        goal = self.quality_target
        return quality >= goal if is_fraction(self.metric) else quality <= goal

    def steps_between_evaluations(self, train_samples: int) -> int:
        return self.eval_every or train_samples // self.batch_size

    def total_steps(self, train_samples: int) -> int:
        return self.steps or (self.epochs or 1) * (train_samples // self.batch_size)
