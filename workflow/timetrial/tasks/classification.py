"""Image classification with any timm model, scored by top-1 accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from timetrial.data.store import Sample, Split
from timetrial.study.errors import InputError
from timetrial.study.workload import Size, Workload
from timetrial.tasks.parts.own_models import OwnModel, own_loss
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.views import View, normalised, stacked

ANNOTATION = "labels"
METRIC = "top1"
LONGEST_SIDE = 224


class OwnClassifier(OwnModel):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.logits(images, samples=len(images), classes=self.classes)


def build(workload: Workload, shape: Shape) -> nn.Module:
    if workload.model_file:
        return OwnClassifier(workload, shape)
    if workload.backbone:
        raise InputError("backbone: a classifier has none. Put the timm name in 'model'.")
    from timetrial.tasks.parts.timm_models import timm_model

    arguments = {**workload.model_args, "num_classes": shape.classes}
    return timm_model(workload.model, "model", shape, **arguments)


def collate(samples: Sequence[Sample], views: Sequence[View], training: bool) -> dict[str, Any]:
    return {
        "images": stacked([sample.image for sample in samples], views),
        "labels": torch.tensor([sample.label for sample in samples]),
    }


def annotations(
    split: Split, indices: np.ndarray, windows: np.ndarray, size: Size
) -> dict[str, Any]:
    return {"labels": torch.from_numpy(split.labels(indices))}


def loss(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return (own_loss(model) or cross_entropy)(model(normalised(batch["images"])), batch["labels"])


def assess(model: nn.Module, batch: dict[str, Any]) -> list[bool]:
    return (model(normalised(batch["images"])).argmax(1) == batch["labels"]).tolist()


def score(hits: Sequence[bool], split: Split) -> dict[str, float | None]:
    return {METRIC: sum(hits) / len(hits)}
