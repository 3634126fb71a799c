"""Convert colour masks and drawn shapes into masks of class numbers."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from timetrial.common.errors import InputError
from timetrial.data.layouts._shared.geometry import bounding_box, centred
from timetrial.data.layouts._shared.listing import Region
from timetrial.data.store.pixels import open_image
from timetrial.study.fields import Colour
from timetrial.study.modalities import Size

UNORDERED = ("coco", "shares")
FARTHEST = 10  # times the image's side; drawing takes time by the length of an outline


def numbered(encoded: bytes, colours: Mapping[Colour, int], palettes_too: bool) -> bytes:
    """Replace each colour by its class number. A mask of numbers is returned unchanged."""
    mask = open_image(encoded)
    has_colours = mask.mode in ("RGB", "RGBA") or (palettes_too and mask.mode == "P")
    if not colours or not has_colours or mask.format in ("JPEG", "MPO"):
        return encoded
    pixels = np.asarray(mask.convert("RGBA"))[..., :3].astype(np.int32)
    codes, places = np.unique(pixels @ np.array([2**16, 2**8, 1]), return_inverse=True)
    found = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
    if unknown := [colour for colour in found if colour not in colours]:
        raise InputError(
            f"has the colour {list(unknown[0])}, which is no class's. Name every colour in "
            "'mask_colours'; if the edges are smoothed, export the masks again without that."
        )
    values = np.array([colours[colour] for colour in found])[places]
    return _as_png(values.reshape(pixels.shape[:2]))


def drawn(regions: Sequence[Region], size: Size) -> bytes:
    """Draw the regions into a PNG mask. Later ones cover earlier ones; the rest is class 0."""
    if any(region.kind in UNORDERED for region in regions):
        return _largest_first(regions, size)
    mask = Image.new("I", size[::-1])
    pen = ImageDraw.Draw(mask)
    for value, kind, points, pixels in regions:
        if kind == "polygon":
            pen.polygon(list(points), fill=value, outline=value)
        elif kind == "rectangle":
            pen.rectangle(bounding_box(points), fill=value)
        elif kind == "circle":
            (x, y) = points[0]
            across = 2 * math.dist(*points)
            pen.ellipse(centred(x, y, across, across), fill=value)
        else:
            stencil = Image.fromarray(np.asarray(open_image(pixels).convert("L")) > 0)
            mask.paste(value, (int(points[0][0]), int(points[0][1])), stencil)
    return _as_png(np.asarray(mask))


def _largest_first(regions: Sequence[Region], size: Size) -> bytes:
    """These formats have no order, and a wall must not cover the windows in it."""
    found = []
    for value, kind, points, _ in regions:
        outline = points if kind == "coco" else [(np.array(points) * size[::-1]).ravel().tolist()]
        found.append((_runs(outline, size), value))
    mask = np.zeros(size[0] * size[1], np.uint16)
    for runs, value in sorted(found, key=lambda each: -each[0][1::2].sum()):
        ends = runs.cumsum().tolist()
        for start, end in zip(ends[::2], ends[1::2], strict=False):
            mask[start:end] = value
    return _as_png(mask.reshape(size[::-1]).T)


def _runs(outline: Any, size: Size) -> np.ndarray:
    """How many pixels lie outside and inside in turn, column by column, by COCO's own rule.

    Unlike a decoded mask, these take time by the size of the outline, and not of the image.
    """
    from faster_coco_eval import mask_api_new_cpp as coco

    try:
        if isinstance(outline, list):
            polygons = [list(map(float, each)) for each in outline if len(each) >= 6]
            if not polygons:
                return np.zeros(0, int)
            if not np.abs(np.concatenate(polygons)).max() < FARTHEST * max(size):
                raise ValueError("an outline lies far outside the image")
            outline = coco.merge(coco.frPyObjects(polygons, *size), 0)
        elif tuple(outline["size"]) != size:
            raise ValueError("a run-length mask has another size than the image")
        if not isinstance(outline["counts"], list):
            (outline,) = coco.toUncompressedRLE([outline])
        runs = np.array(outline["counts"], int)
    except (KeyError, TypeError, RuntimeError, OverflowError):
        raise ValueError("an outline is neither polygons nor a run-length mask") from None
    if runs.sum() != size[0] * size[1] or runs.min() < 0:
        raise ValueError("a run-length mask does not add up to the image")
    return runs


def _as_png(values: np.ndarray) -> bytes:
    file = io.BytesIO()
    kind = np.uint8 if values.max() < 2**8 else np.uint16
    Image.fromarray(values.astype(kind)).save(file, "PNG", compress_level=1)
    return file.getvalue()
