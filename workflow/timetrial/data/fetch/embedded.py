"""The offline datasets: scikit-learn's digits, and scenes composed from them.

They are written in ordinary layouts and read like any user's folder. Only integer arithmetic
and NumPy's frozen RandomState are used, so every machine makes the same pixels.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

SCENE_SIDE = 64
SCENES = {"train": 400, "val": 48}
DIGIT_SIDE = 8
FULL_INK = 16


class Scene(NamedTuple):
    pixels: np.ndarray
    mask: np.ndarray  # 0 is the background, and d + 1 is the digit d
    boxes: list[tuple[int, list[int]]]  # the digit, then left, top, width and height


def _digits() -> dict[str, list[tuple[np.ndarray, int]]]:
    """Read scikit-learn's file directly, since importing that library takes most of the time."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), np.int64, delimiter=",")
    pairs = [(row[:-1].reshape(DIGIT_SIDE, DIGIT_SIDE), int(row[-1])) for row in rows]
    return {"train": [pair for index, pair in enumerate(pairs) if index % 5], "val": pairs[::5]}


def _scenes(classes: int) -> Iterator[tuple[str, int, Scene]]:
    random = np.random.RandomState(0)
    for split, digits in _digits().items():  # no validation scene shows a training digit
        chosen = [(ink, digit) for ink, digit in digits if digit < classes]
        for number in range(SCENES[split]):
            yield split, number, _compose(chosen, random)


def _compose(digits: list[tuple[np.ndarray, int]], random: np.random.RandomState) -> Scene:
    """One to three coloured digits on dark noise, each in its own quarter."""
    pixels = random.randint(0, 48, (SCENE_SIDE, SCENE_SIDE, 3))
    mask = np.zeros((SCENE_SIDE, SCENE_SIDE), np.int64)
    boxes = []
    half = SCENE_SIDE // 2
    for quarter in random.permutation(4)[: random.randint(1, 4)]:
        small, digit = digits[random.randint(len(digits))]
        zoom = random.randint(3, 5)
        ink = np.kron(small, np.ones((zoom, zoom), np.int64))
        side = DIGIT_SIDE * zoom
        top, left = (half * place + random.randint(half - side + 1) for place in divmod(quarter, 2))
        area = slice(top, top + side), slice(left, left + side)
        colour = random.randint(128, 256, 3)
        pixels[area] = np.maximum(pixels[area], ink[..., None] * colour // FULL_INK)
        stroke = ink >= FULL_INK // 4
        mask[area][stroke] = digit + 1
        rows, columns = np.nonzero(stroke)
        box = left + columns.min(), top + rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
        boxes.append((digit, [int(value) for value in box]))
    return Scene(pixels, mask, boxes)


def _save(values: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.astype(np.uint8)).save(path)


def write_digits(folder: Path) -> None:
    for split, digits in _digits().items():
        for number, (ink, digit) in enumerate(digits):
            _save(ink * 255 // FULL_INK, folder / split / str(digit) / f"{number:04}.png")


def write_scenes_with_masks(folder: Path, classes: int = 10) -> None:
    for split, number, scene in _scenes(classes):
        _save(scene.pixels, folder / "images" / split / f"{number:04}.png")
        _save(scene.mask, folder / "masks" / split / f"{number:04}.png")


def write_scenes_with_boxes(folder: Path, classes: int = 10) -> None:
    categories = [{"id": digit, "name": str(digit)} for digit in range(classes)]
    documents: dict[str, dict[str, list[Any]]] = {
        split: {"images": [], "annotations": [], "categories": categories} for split in SCENES
    }
    for split, number, scene in _scenes(classes):
        name = f"{split}/{number:04}.png"
        _save(scene.pixels, folder / name)
        documents[split]["images"].append({"id": number, "file_name": name})
        documents[split]["annotations"] += [
            {"image_id": number, "category_id": digit, "bbox": box} for digit, box in scene.boxes
        ]
    for split, document in documents.items():
        (folder / f"instances_{split}.json").write_text(json.dumps(document))


GENERATORS: dict[str, Callable[[Path], None]] = {
    "digits": write_digits,
    "scenes-with-boxes": write_scenes_with_boxes,
    "scenes-with-masks": write_scenes_with_masks,
    "binary-scenes-with-boxes": partial(write_scenes_with_boxes, classes=2),
    "binary-scenes-with-masks": partial(write_scenes_with_masks, classes=2),
}
