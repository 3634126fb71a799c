"""COCO's box metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from timetrial.data.store.images import Objects

METRICS = ("map", "ap50", "ap75")  # the first three of COCO's twelve


class Detections(NamedTuple):
    boxes: np.ndarray  # (n, 4): left, top, right, bottom
    labels: np.ndarray
    scores: np.ndarray


def coco_scores(truth: Sequence[Objects], found: Sequence[Detections]) -> dict[str, float | None]:
    from faster_coco_eval import COCO, COCOeval_faster

    if all(objects.ignored.all() for objects in truth):
        return dict.fromkeys(METRICS)  # nothing to find, so no score
    detections = _entries(found, "score")
    if not detections:
        return dict.fromkeys(METRICS, 0.0)
    annotations = _entries(truth, "iscrowd")
    labels = sorted({entry["category_id"] for entry in (*annotations, *detections)})
    images = [{"id": index} for index in range(len(truth))]
    categories = [{"id": label} for label in labels]
    reference = COCO({"images": images, "categories": categories, "annotations": annotations})
    evaluation = COCOeval_faster(reference, reference.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {name: float(value) for name, value in zip(METRICS, evaluation.stats, strict=False)}


def _entries(images: Sequence[Objects | Detections], last_field: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for image, columns in enumerate(images):
        for box, label, last in zip(*(column.tolist() for column in columns), strict=True):
            left, top, right, bottom = box
            entry = {
                "id": len(entries) + 1,  # COCO's matching takes 0 for "no match"
                "image_id": image,
                "category_id": label,
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                last_field: last,
            }
            entries.append(entry)
    return entries
