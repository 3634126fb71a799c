"""Open one item's files and check its labels against them, so that no run meets a bad file."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from timetrial.data.images import mask_values, open_image, rgb
from timetrial.data.listing import Box, Item, Problem
from timetrial.study.errors import InputError, about
from timetrial.study.workload import Size


@dataclass(slots=True)
class Inspected:
    """One is kept for every image, so its empty parts are shared tuples."""

    item: Item
    size: Size
    apply_exif: bool
    content_hash: bytes
    boxes: tuple[Box, ...]
    mask_values: tuple[int, ...]
    repairs: tuple[Problem, ...]
    blobs: tuple[bytes, ...]  # the image, then the mask


def inspect_all(root: Path, items: Sequence[Item]) -> list[Inspected | Problem]:
    return [inspect(root, item) for item in items]


def inspect(root: Path, item: Item) -> Inspected | Problem:
    try:
        return _inspect(root, item)
    except InputError:
        raise
    except UnidentifiedImageError:
        reason = "it or its mask is not an image" if item.mask else "not an image"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    return Problem(str(item.image), item.split, reason)


def _inspect(root: Path, item: Item) -> Inspected:
    encoded, encoded_mask = item.encoded or (root / item.image).read_bytes(), b""
    content, values, stated = hashlib.sha256(), tuple[int, ...](), item.stated_size
    if item.mask:
        encoded_mask = (root / item.mask).read_bytes()
        with about(f"the mask {item.mask} "):
            mask = mask_values(open_image(encoded_mask))
        values = tuple(np.flatnonzero(np.bincount(mask.ravel())).tolist())
        stated = mask.shape[0], mask.shape[1]
        content.update(mask.astype("<u2").tobytes())
    stored = open_image(encoded)
    apply_exif = _follows_exif(stored, stated)
    image = rgb(stored, apply_exif=apply_exif)
    # JPEG decoders differ between machines, and so do PNG encoders: hash the side that does not.
    content.update(encoded if stored.format in ("JPEG", "MPO") else image.tobytes())
    size = image.height, image.width
    boxes, repairs = _boxes_inside(item, size)
    return Inspected(
        item, size, apply_exif, content.digest(), boxes, values, repairs, (encoded, encoded_mask)
    )


def _follows_exif(image: Image.Image, stated: Size | None) -> bool:
    """Images are turned upright, unless the annotation's size fits only the unturned image."""
    upright = ImageOps.exif_transpose(image)
    if stated in (None, (upright.height, upright.width)):
        return image.getexif().get(Image.ExifTags.Base.Orientation, 1) != 1
    if stated == (image.height, image.width):
        return False
    assert stated
    raise ValueError(
        f"the image is {upright.width}×{upright.height}, "
        f"but its annotation is for {stated[1]}×{stated[0]}"
    )


def _boxes_inside(item: Item, size: Size) -> tuple[tuple[Box, ...], tuple[Problem, ...]]:
    kept, repairs = [], []
    limits = (size[1], size[0], size[1], size[0])
    for box in item.boxes:
        left, top, right, bottom = inside = tuple(
            float(min(max(value, 0), limit))
            for value, limit in zip(box.corners, limits, strict=True)
        )
        if not (right > left and bottom > top):
            repairs.append(Problem(str(item.image), item.split, f"dropped an empty {box.name} box"))
            continue
        if math.dist(inside, box.corners) > 1e-6:  # x + width may overshoot by a rounding error
            repairs.append(Problem(str(item.image), item.split, f"clamped a {box.name} box"))
        kept.append(box._replace(corners=(left, top, right, bottom)))
    return tuple(kept), tuple(repairs)
