"""Public datasets, against the counts and scores that their sources give."""

import json

import numpy as np
import pytest

from made_up import source
from timetrial.data.store import Objects
from timetrial.tasks.parts.coco_score import Detections, coco_scores


@pytest.mark.parametrize(
    ("name", "annotation", "options", "layout", "classes", "images"),
    [
        ("cifar100_10class", "labels", {}, "class-folders", 10, [5000, 1000]),
        ("tiny_coco", "boxes", {}, "coco", 80, [50, 50]),
        ("bccd", "boxes", {}, "voc", 3, [205, 87]),
        ("camvid", "masks", {"ignore_label": 11}, "masks", 11, [100, 20]),
    ],
)
def test_counts(samples, name, annotation, options, layout, classes, images):
    facts = source(samples / name, annotation, **options).prepare().facts
    assert (facts.layout, facts.classes) == (layout, classes)
    assert [(split.samples, split.skipped) for split in facts.splits.values()] == [
        (n, 0) for n in images
    ]
    if name == "tiny_coco":
        assert [split.objects for split in facts.splits.values()] == [470, 382]


def test_bccd_loses_only_its_two_empty_boxes(samples):
    repaired = source(samples / "bccd", "boxes").prepare().repaired
    dropped = sorted(repair.file for repair in repaired if "dropped" in repair.reason)
    assert dropped == ["JPEGImages/BloodImage_00338.jpg", "JPEGImages/BloodImage_00343.jpg"]


def test_the_detection_scorer_agrees_with_pycocotools(samples):
    folder = samples / "cocoapi_eval"
    truth = json.loads((folder / "sampled_gts_bbox_area.json").read_text())
    results = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())

    def columns(entries, image):
        mine = [entry for entry in entries if entry["image_id"] == image]
        boxes = np.array([entry["bbox"] for entry in mine], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        last = [entry.get("score", False) for entry in mine]
        return boxes, np.array([entry["category_id"] for entry in mine]), np.array(last)

    images = sorted(image["id"] for image in truth["images"])
    scores = coco_scores(
        [Objects(*columns(truth["annotations"], image)) for image in images],
        [Detections(*columns(results, image)) for image in images],
    )
    assert scores == pytest.approx({"map": 0.503647, "ap50": 0.696973, "ap75": 0.571667}, abs=1e-6)
