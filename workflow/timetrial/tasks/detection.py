"""Object detection with Faster R-CNN, RetinaNet or DETR, scored by COCO mAP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from timetrial.data.store import Objects, Sample, Split
from timetrial.study.errors import about, require_choice
from timetrial.study.workload import Size, Workload
from timetrial.tasks.parts.coco_score import Detections, coco_scores
from timetrial.tasks.parts.own_detector import OwnDetector
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.views import View, normalised, stacked, views_of

ANNOTATION = "boxes"
METRIC = "map"
LONGEST_SIDE = 800

MODELS = ("fasterrcnn", "retinanet", "detr")
DEFAULT_BACKBONE = "resnet50"
SMALLEST_BOX = 0.01  # pixels; a crop can leave a box with no area, which the models refuse


def build(workload: Workload, shape: Shape) -> nn.Module:
    """Each model gives its loss for (images, targets), and its detections for images alone."""
    if workload.model_file:
        return OwnDetector(workload, shape)
    with about("model: "):
        require_choice(workload.model, MODELS, "model")
    backbone, arguments = workload.backbone or DEFAULT_BACKBONE, dict(workload.model_args)
    if workload.model == "detr":
        from timetrial.tasks.parts.detr import Detr

        return Detr(backbone, shape, **arguments)
    from timetrial.tasks.parts.anchor_detectors import faster_rcnn, retinanet

    builder = faster_rcnn if workload.model == "fasterrcnn" else retinanet
    return builder(backbone, shape, **arguments)


def collate(samples: Sequence[Sample], views: Sequence[View], training: bool) -> dict[str, Any]:
    found = [(sample.objects, (sample.image.height, sample.image.width)) for sample in samples]
    return {"images": stacked([sample.image for sample in samples], views), **_seen(found, views)}


def annotations(
    split: Split, indices: np.ndarray, windows: np.ndarray, size: Size
) -> dict[str, Any]:
    found = [(split.objects(index), split.size(index)) for index in indices]
    return _seen(found, views_of(windows, size))


def _seen(found: Sequence[tuple[Objects, Size]], views: Sequence[View]) -> dict[str, Any]:
    """All boxes go in one tensor: one copy to the device, however many images there are."""
    boxes, labels = [], []
    for (objects, image_size), view in zip(found, views, strict=True):
        seen = view.boxes(objects.boxes, image_size)
        kept = (seen[:, 2:] - seen[:, :2] >= SMALLEST_BOX).all(axis=1) & ~objects.ignored
        boxes.append(seen[kept])
        labels.append(objects.labels[kept])
    return {
        "boxes": torch.from_numpy(np.concatenate(boxes)),
        "labels": torch.from_numpy(np.concatenate(labels)),
        "counts": [len(each) for each in labels],
    }


def tally(model: Any, batch: dict[str, Any]) -> torch.Tensor | None:
    """torchvision's detectors average over images or fixed numbers of proposals, and need none."""
    return model.tally(batch["counts"]) if hasattr(model, "tally") else None


def loss(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    boxes, labels = (batch[key].split(batch["counts"]) for key in ("boxes", "labels"))
    targets = [{"boxes": b, "labels": n} for b, n in zip(boxes, labels, strict=True)]
    divisor = [batch["divisor"]] if "divisor" in batch else []
    return model(normalised(batch["images"]), targets, *divisor)


def assess(model: nn.Module, batch: dict[str, Any]) -> list[Detections]:
    """Boxes come back as shares of the image, ready to be scaled to its own size."""
    height, width = batch["images"].shape[2:]
    return [
        Detections(
            found["boxes"].float().cpu().numpy() / (width, height, width, height),
            found["labels"].cpu().numpy(),
            found["scores"].float().cpu().numpy(),
        )
        for found in model(normalised(batch["images"]))
    ]


def score(detections: Sequence[Detections], split: Split) -> dict[str, float | None]:
    in_pixels = [
        found._replace(boxes=found.boxes * (split.size(index)[::-1] * 2))
        for index, found in enumerate(detections)
    ]
    return coco_scores([split.objects(index) for index in range(len(detections))], in_pixels)
