"""The work itself, as the user writes it. config/README.md describes each key.

Fingerprints leave defaults out, so changing one would pass old records off as new work.
"""

import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from timetrial.common.errors import InputError, about, require_choice
from timetrial.study.fields import Count, Name, Names, Number, Settings, one_of, validated
from timetrial.study.job import Job
from timetrial.study.modalities import Keys, Modality, Shape, Size, Tokenizing
from timetrial.study.tasks import METRICS, OTHER_NAMES, TASKS
from timetrial.study.user_files import (
    WEIGHTS_SUFFIXES,
    file_and_function,
    is_folder,
    is_local,
    without_path,
)

# An open entry cannot change these, since they define the quality that every entry must reach.
CLOSED_KEYS = ("task", "dataset", "quality_target", "sequence_length", "seed", "open", "job")
FEWEST_FOR_A_QUESTION = 16
HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"


class Lora(Settings):
    rank: Count = 8
    """The rank of each update."""
    alpha: Annotated[Number, Field(gt=0)] | None = None
    """The updates are scaled by this over the rank. By default, twice the rank."""
    dropout: Annotated[Number, Field(ge=0, lt=1)] = 0
    """Dropout before each update."""
    modules: Names | None = None
    """The names of the layers to adapt. By default, all linear layers but the output."""


class Workload(Settings):
    task: str
    """What the model learns to do."""
    model: str
    """A built-in model, a Hugging Face name or folder, or `file.py:function` for your own."""
    dataset: Name
    """A name from the study's `datasets`, or from datasets.yaml."""
    backbone: str | None = None
    """The backbone of a built-in detection or segmentation model."""
    weights: str | None = None
    """Pretrained weights: a Hugging Face repository, or a local file."""
    pretrained: bool = True
    """Whether a Hugging Face model starts from its weights, or from random ones."""
    tokenizer: str | None = None
    """A Hugging Face name or folder. By default, the model's."""
    lora: Lora | None = None
    """Train only low-rank updates of a Hugging Face model."""
    model_args: dict[str, JsonValue] = {}
    """Keyword arguments for the model's constructor, or for your function."""
    image_size: Size | None = None
    """One number, or [height, width]. By default it follows the data."""
    batch_size: Count = 32
    """The global batch, which must divide among the processes of every target."""
    micro_batch: Count | None = None
    """The most samples in one forward pass. Gradients accumulate to the global batch."""
    epochs: Count | None = None
    """Passes over the training data. Each leaves out its last, partial batch."""
    steps: Count | None = None
    """Optimiser steps, in place of `epochs`."""
    optimizer: Annotated[str, one_of("optimizer", "adamw", "sgd")] = "adamw"
    """AdamW, or SGD with momentum 0.9."""
    lr: Annotated[Number, Field(gt=0)] = 1e-3
    """The peak learning rate. It rises linearly, and then falls along a cosine."""
    weight_decay: Annotated[Number, Field(ge=0)] = 0.01
    """Not applied to biases and normalisation scales."""
    lr_warmup: Annotated[Number, Field(ge=0, le=1)] = 0.1
    """The share of the steps over which the learning rate rises."""
    clip_grad: Annotated[Number, Field(gt=0)] | None = None
    """The largest gradient norm."""
    flip: bool = True
    """Whether to mirror half of the training images."""
    crop: Annotated[Number, Field(gt=0, le=1)] = 1.0
    """The smallest share of an image's area that a random crop keeps."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed of the weights, the order of samples and the augmentation."""
    sequence_length: Annotated[Count, Field(ge=8)] = 128
    """Tokens in one sample of text. Examples of different lengths have at most this many."""
    packing: bool = False
    """For chats, whether short examples share a row, without attention across them."""
    language: Annotated[str, Field(min_length=2)] | None = None
    """For a multilingual Whisper, the language of the speech. By default, English."""
    prefix: str = ""
    """For seq2seq, text to put before each input, such as T5's `summarize: `."""
    max_seconds: Count = 40
    """For speech, longer clips are skipped."""
    scaling: Annotated[str, one_of("scaling", "strong", "weak")] = "strong"
    """With `weak`, `batch_size` is for each process."""
    quality_target: Annotated[Number, Field(gt=0)] | None = None
    """Train only until the task's metric reaches this value."""
    eval_every: Count | None = None
    """Steps between evaluations on the way to `quality_target`."""
    open: dict[Name, dict[str, Any]] = {}
    """Settings that differ on one target. Its results are labelled open, as in MLPerf."""
    job: Job | None = None
    """The real job, for the hours to ask for in an allocation request."""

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
        if meant := OTHER_NAMES.get(task.lower().replace("_", "-")):
            raise InputError(f"unknown task '{task}'. Did you mean '{meant}'?")
        return require_choice(task, TASKS, "task")

    @field_validator("model")
    @classmethod
    def _file_with_its_function(cls, model: str) -> str:
        file_and_function(model)
        return model

    @field_validator("weights")
    @classmethod
    def _hub_name_or_file(cls, weights: str | None) -> str | None:
        if weights is None or is_local(weights) or re.fullmatch(HUB_NAME, weights):
            return weights
        raise InputError(
            f"'{weights}' is not a Hugging Face name such as timm/resnet18.a1_in1k, nor a file "
            f"({', '.join(WEIGHTS_SUFFIXES)}). Leave the key out to train from scratch."
        )

    @field_validator("lora", mode="before")
    @classmethod
    def _on_or_off(cls, lora: Any) -> Any:
        if isinstance(lora, bool):
            return {} if lora else None
        return lora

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
        of_others = {key for task in TASKS.values() for key in task.modality.keys}
        for key in self.model_dump(include=of_others, exclude_defaults=True):
            if key not in self.modality.keys:
                raise InputError(f"'{key}' has no meaning for {self.task}. Remove it.")
        if self.has_model_file and self.backbone:
            raise InputError("'backbone' is for a library's model. Put it in 'model_args'.")
        if self.modality.needs_auto_model and not self.auto_model:
            raise InputError(
                f"model: {self.task} takes a whole Hugging Face name, OWNER/NAME, or a folder from "
                "`save_pretrained`, as in ./my-model."
            )
        if self.annotation == "questions" and self.sequence_length < FEWEST_FOR_A_QUESTION:
            raise InputError(f"sequence_length: a question needs at least {FEWEST_FOR_A_QUESTION}.")
        self.modality.tokenizing(self._keys)  # which refuses a vocabulary that cannot be used
        return self

    @model_validator(mode="after")
    def _keys_fit_the_model(self) -> Self:
        if self.auto_model and self.weights:
            raise InputError("a Hugging Face model brings its own weights. Remove 'weights'.")
        for key in ("pretrained", "lora"):
            if not self.auto_model and key in self.model_dump(exclude_defaults=True):
                raise InputError(
                    f"'{key}' is for a model with a Hugging Face name, such as "
                    "openai-community/gpt2, or in a folder, such as ./my-model."
                )
        if self.packing and not (self.auto_model and self.task == "causal-lm"):
            raise InputError("'packing' is for a Hugging Face model under causal-lm. Remove it.")
        if self.tokenizer and not (self.auto_model or self.has_model_file):
            raise InputError("'tokenizer' is for a Hugging Face model, or for your own. Remove it.")
        for name in filter(None, [self.auto_model, self.tokenizer]):
            if not is_folder(name) and not re.fullmatch(HUB_NAME, name):
                raise InputError(
                    f"'{name}' is not a Hugging Face name, which is OWNER/NAME. Start a folder's "
                    "path with ./"
                )
        return self

    @model_validator(mode="after")
    def _reachable_quality(self) -> Self:
        goal = self.quality_target
        metric = self.metric
        if goal is None and (self.eval_every or self.open):
            key = "open" if self.open else "eval_every"
            raise InputError(f"'{key}' is for time to quality. Add 'quality_target', or remove it.")
        if goal and METRICS[metric].is_fraction and goal > 1:
            raise InputError(
                f"quality_target: {metric} is a fraction. Did you mean {goal / 100:g}?"
            )
        if goal and not METRICS[metric].is_fraction and goal <= 1:
            raise InputError(f"quality_target: it is a {metric} here, which is always above 1.")
        return self

    @model_validator(mode="after")
    def _open_entries_keep_the_goal(self) -> Self:
        for target, changes in self.open.items():
            with about(f"open.{target}: "):
                if fixed := [key for key in changes if key in CLOSED_KEYS]:
                    raise InputError(f"an open entry cannot change '{fixed[0]}'. Remove it.")
                if self.on(target).tokenizing != self.tokenizing:
                    raise InputError(
                        "other 'weights' or another 'vocab_size' would change the tokens, and "
                        "with them the meaning of the quality target. Remove it."
                    )
        return self

    def on(self, target: str) -> "Workload":
        """This workload as one target does it: with the changes of its open entry, if any."""
        if not self.open:
            return self
        return self.changed(self.open.get(target, {}) | {"open": {}})

    def changed(self, changes: Mapping[str, Any]) -> "Workload":
        """A checked copy with these keys replaced. Either of `epochs` and `steps` replaces both."""
        settings = self.model_dump()
        if "epochs" in changes or "steps" in changes:
            del settings["epochs"], settings["steps"]
        return validated(Workload, {**settings, **changes})

    @property
    def has_model_file(self) -> bool:
        return bool(file_and_function(self.model))

    @property
    def auto_model(self) -> str | None:
        """The Hugging Face name or the folder of a model that transformers' Auto classes build."""
        is_named = "/" in self.model and not self.has_model_file and not self.modality.has_pixels
        return self.model if is_named else None

    def without_paths(self) -> "Workload":
        """A copy with each path reduced to its file name, for records and reports."""
        changes = {"model": Path(self.model).name} if self.has_model_file else {}
        if self.weights and is_local(self.weights):
            changes["weights"] = Path(self.weights).name
        for key, name in {"model": self.auto_model, "tokenizer": self.tokenizer}.items():
            if name:
                changes[key] = without_path(name)
        return self.model_copy(update=changes)

    @property
    def entries(self) -> list["Workload"]:
        """This workload, and each of its open entries."""
        return [self, *map(self.on, self.open)]

    def global_batch(self, ranks: int) -> int:
        return self.batch_size * (ranks if self.scaling == "weak" else 1)

    @property
    def annotation(self) -> str:
        return TASKS[self.task].annotation

    @property
    def metric(self) -> str:
        return TASKS[self.task].metric

    @property
    def modality(self) -> Modality:
        return TASKS[self.task].modality

    @property
    def tokenizing(self) -> Tokenizing | None:
        return self.modality.tokenizing(self._keys)

    def total_steps(self, train_samples: int) -> int:
        return self.steps or (self.epochs or 1) * (train_samples // self.batch_size)

    def shape(self, typical: Size | None = None) -> Shape:
        """That of a sample as the model sees it. `typical` is the dataset's median image."""
        return self.modality.shape(self._keys, typical)

    @property
    def _keys(self) -> Keys:
        return Keys(**{key.name: getattr(self, key.name) for key in fields(Keys)})
