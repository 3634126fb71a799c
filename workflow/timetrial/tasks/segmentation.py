"""Semantic segmentation with U-Net, DeepLabV3+ or SegFormer, scored by mean IoU."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

from timetrial.data.store import IGNORED_PIXEL, Sample, Split
from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.workload import Size, Workload
from timetrial.tasks.parts.arguments import require_known
from timetrial.tasks.parts.own_models import OwnModel, own_loss
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.views import View, normalised, stacked
from timetrial.tasks.parts.weights import read_weights

ANNOTATION = "masks"
METRIC = "miou"
LONGEST_SIDE = 512
CLASSES_AT_ONCE = 16
TORCH_IGNORE_INDEX = -100  # the default of torch's losses

MODELS = {  # the class, and its default backbone
    "unet": (smp.Unet, "resnet34"),
    "deeplabv3plus": (smp.DeepLabV3Plus, "resnet50"),
    "segformer": (smp.Segformer, "mit_b0"),
}


class OwnSegmenter(OwnModel):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        samples, _, height, width = images.shape
        return self.logits(
            images, samples=samples, classes=self.classes, height=height, width=width
        )


def build(workload: Workload, shape: Shape) -> nn.Module:
    if workload.model_file:
        return OwnSegmenter(workload, shape)
    with about("model: "):
        architecture, backbone = MODELS[require_choice(workload.model, MODELS, "model")]
    with about("backbone: "):
        backbone = require_choice(
            workload.backbone or backbone, smp.encoders.get_encoder_names(), "backbone"
        )
    require_known(workload.model_args, signature(architecture).parameters)
    model = architecture(
        backbone, encoder_weights=None, classes=shape.classes, **workload.model_args
    )
    if shape.weights:
        model.encoder.load_state_dict(read_weights(shape.weights))
    return model


def collate(samples: Sequence[Sample], views: Sequence[View], training: bool) -> dict[str, Any]:
    masks = [sample.mask for sample in samples if sample.mask is not None]
    images = stacked([sample.image for sample in samples], views)
    if not training:
        return {"images": images, "masks": masks}  # scored at their own size, on the host
    seen = np.stack([view.mask(mask) for mask, view in zip(masks, views, strict=True)])
    return {"images": images, "masks": torch.from_numpy(seen)}


def annotations(
    split: Split, indices: np.ndarray, windows: np.ndarray, size: Size
) -> dict[str, Any]:
    return {}  # masks are decoded and cut along with the images


def tally(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return (batch["masks"] != IGNORED_PIXEL).sum()


def loss(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    masks = batch["masks"].long()
    logits = model(normalised(batch["images"]))
    if logits.shape[2:] != masks.shape[1:]:
        raise InputError("image_size: this model needs sides that are multiples of 32.")
    if criterion := own_loss(model):
        return criterion(logits, masks.masked_fill(masks == IGNORED_PIXEL, TORCH_IGNORE_INDEX))
    summed = cross_entropy(logits.float(), masks, ignore_index=IGNORED_PIXEL, reduction="sum")
    return summed / batch["divisor"]


def assess(model: nn.Module, batch: dict[str, Any]) -> list[np.ndarray]:
    results = []
    for logits, mask in zip(model(normalised(batch["images"])), batch["masks"], strict=True):
        results.append(overlap(best_classes(logits, mask.shape), mask, len(logits)))
    return results


def best_classes(logits: torch.Tensor, size: Size) -> np.ndarray:
    """A few classes at a time: 150 of them at the size of a large photograph take gigabytes."""
    best = torch.full(size, -torch.inf, device=logits.device)
    classes = torch.zeros(size, dtype=torch.long, device=logits.device)
    for first in range(0, len(logits), CLASSES_AT_ONCE):
        some = logits[None, first : first + CLASSES_AT_ONCE].float()
        values, indices = interpolate(some, size=size, mode="bilinear")[0].max(0)
        classes = torch.where(values > best, indices + first, classes)
        best = torch.maximum(best, values)
    return classes.cpu().numpy()


def overlap(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the pixels in the intersection and in the union."""
    counted = truth != IGNORED_PIXEL
    predicted, truth = predicted[counted], truth[counted]
    both, said, true = (
        np.bincount(values, minlength=classes)
        for values in (truth[predicted == truth], predicted, truth)
    )
    return np.stack([both, said + true - both])


def score(overlaps: Sequence[np.ndarray], split: Split) -> dict[str, float | None]:
    """The mean is over the classes that occur, in the truth or in the prediction."""
    intersection, union = np.sum(overlaps, axis=0)
    present = union > 0
    return {
        METRIC: float(np.mean(intersection[present] / union[present])) if present.any() else None
    }
