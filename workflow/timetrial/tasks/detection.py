"""Object detection with Faster R-CNN, RetinaNet or DETR, scored by COCO mAP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from timetrial.common.errors import about, require_choice
from timetrial.data.store.images import Objects, Sample, Split
from timetrial.study.modalities import Size
from timetrial.tasks._shared.augmentation import View, normalised, stacked, views_of
from timetrial.tasks._shared.coco_score import Detections, coco_scores
from timetrial.tasks.base import Content, ImageTask, Scores, Task
from timetrial.tasks.models.config import ModelConfig
from timetrial.tasks.models.user_detector import UserDetector

MODELS = ("fasterrcnn", "retinanet", "detr")
DEFAULT_BACKBONE = "resnet50"
SMALLEST_BOX = 0.01  # pixels; a crop can leave a box with no area, which the models refuse


def _visible_boxes(found: Sequence[tuple[Objects, Size]], views: Sequence[View]) -> Content:
    """The boxes that each view shows, all in one tensor so that one copy takes them to a GPU."""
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


class Detection(ImageTask):
    def build(self, config: ModelConfig) -> nn.Module:
        """Build a model that returns its loss for (images, targets), or detections for images."""
        if config.file:
            return UserDetector(config)
        with about("model: "):
            require_choice(config.name, MODELS, "model")
        backbone = config.backbone or DEFAULT_BACKBONE
        if config.name == "detr":
            from timetrial.tasks.models.detr import Detr

            return Detr(backbone, config)
        from timetrial.tasks.models.torchvision_detectors import faster_rcnn, retinanet

        builder = faster_rcnn if config.name == "fasterrcnn" else retinanet
        return builder(backbone, config)

    def collate(self, samples: Sequence[Sample], views: Sequence[View], training: bool) -> Content:
        found = [(sample.objects, (sample.image.height, sample.image.width)) for sample in samples]
        return {
            "images": stacked([sample.image for sample in samples], views),
            **_visible_boxes(found, views),
        }

    def annotations(
        self, split: Split, indices: np.ndarray, windows: np.ndarray, size: Size
    ) -> Content:
        found = [(split.objects(index), split.size(index)) for index in indices]
        return _visible_boxes(found, views_of(windows, size))

    def loss_count(self, model: Any, batch: Content) -> torch.Tensor | None:
        """Count what DETR's loss averages over. The other detectors need no count."""
        return model.loss_count(batch["counts"]) if hasattr(model, "loss_count") else None

    def loss(self, model: nn.Module, batch: Content) -> torch.Tensor:
        boxes, labels = (batch[key].split(batch["counts"]) for key in ("boxes", "labels"))
        targets = [{"boxes": b, "labels": n} for b, n in zip(boxes, labels, strict=True)]
        divisor = [batch["divisor"]] if "divisor" in batch else []
        return model(normalised(batch["images"]), targets, *divisor)

    def evaluate(self, model: nn.Module, batch: Content) -> list[Detections]:
        """The detections in each image, with boxes as shares of its width and height."""
        height, width = batch["images"].shape[2:]
        return [
            Detections(
                found["boxes"].float().cpu().numpy() / (width, height, width, height),
                found["labels"].cpu().numpy(),
                found["scores"].float().cpu().numpy(),
            )
            for found in model(normalised(batch["images"]))
        ]

    def score(self, detections: Sequence[Detections], split: Split) -> Scores:
        in_pixels = [
            found._replace(boxes=found.boxes * (split.size(index)[::-1] * 2))
            for index, found in enumerate(detections)
        ]
        return coco_scores([split.objects(index) for index in range(len(detections))], in_pixels)


TASK: Task = Detection()
