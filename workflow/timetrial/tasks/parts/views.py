"""Crop, resize and flip, applied alike to an image, its boxes and its mask.

A view follows from numbers that are drawn for each sample ahead of time, so it is the same
whichever process or loader worker makes it.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from timetrial.study.settings import Size, Workload

DRAWS_PER_SAMPLE = 5
WIDEST_CROP = 4 / 3
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class View(NamedTuple):
    """The part of the image to show, in shares of its width and height."""

    size: Size
    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1
    flip: bool = False

    def image(self, image: Image.Image) -> np.ndarray:
        right, bottom = min(1, self.left + self.width), min(1, self.top + self.height)
        w, h = image.size
        box = self.left * w, self.top * h, right * w, bottom * h
        pixels = np.asarray(image.resize(self.size[::-1], Image.Resampling.BILINEAR, box))
        return pixels[:, ::-1] if self.flip else pixels

    def mask(self, mask: np.ndarray) -> np.ndarray:
        """By nearest pixel: class numbers must not be blended."""
        rows = _nearest(self.top, self.height, mask.shape[0], self.size[0])
        columns = _nearest(self.left, self.width, mask.shape[1], self.size[1])
        return mask[np.ix_(rows, columns[::-1] if self.flip else columns)]

    def boxes(self, boxes: np.ndarray, image: Image.Image) -> np.ndarray:
        shares = boxes / (image.size * 2)
        shares = ((shares - (self.left, self.top) * 2) / ((self.width, self.height) * 2)).clip(0, 1)
        if self.flip:
            shares[:, [0, 2]] = 1 - shares[:, [2, 0]]
        return (shares * (self.size[::-1] * 2)).astype(np.float32)


def _nearest(start: float, extent: float, source: int, wanted: int) -> np.ndarray:
    centres = (start + (np.arange(wanted) + 0.5) / wanted * extent) * source
    return np.minimum(centres.astype(np.int64), source - 1)


def random_view(workload: Workload, size: Size, draws: Sequence[float]) -> View:
    flip_draw, area_draw, aspect_draw, left_draw, top_draw = draws
    flip = workload.flip and flip_draw < 0.5
    if workload.crop == 1:
        return View(size, flip=flip)
    area = workload.crop + (1 - workload.crop) * area_draw
    aspect = WIDEST_CROP ** (2 * aspect_draw - 1)
    width, height = min(1, math.sqrt(area * aspect)), min(1, math.sqrt(area / aspect))
    return View(size, (1 - width) * left_draw, (1 - height) * top_draw, width, height, flip)


def stacked(images: Sequence[Image.Image], views: Sequence[View]) -> torch.Tensor:
    """uint8, so that a quarter of the bytes travel to the device. Channels are last in memory."""
    pixels = np.stack([view.image(image) for image, view in zip(images, views, strict=True)])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def normalised(images: torch.Tensor) -> torch.Tensor:
    mean, std = _statistics(images.device)
    return images.float().sub_(mean).div_(std)


@cache
def _statistics(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Cached, because copying them to a GPU in each step would wait for the GPU."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).mul(255).view(2, 3, 1, 1).to(device)
    return mean, std
