"""Decode images and masks, in the same way when preparing a dataset and when training."""

import io

import numpy as np
from PIL import Image, ImageOps

from timetrial.common.errors import InputError

EIGHT_BIT_STEP = 257  # 65535 / 255
MOST_PIXELS = 250_000_000  # the largest phone cameras have 200 million

Image.MAX_IMAGE_PIXELS = None  # open_image checks MOST_PIXELS instead


def open_image(encoded: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(
            f"it is {image.width:,}×{image.height:,}, over the limit of {MOST_PIXELS:,} pixels; "
            "scale it down or cut it into tiles"
        )
    return image


def rgb(image: Image.Image, *, apply_exif: bool) -> Image.Image:
    if apply_exif:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255
        scaled = np.rint(np.asarray(image) / EIGHT_BIT_STEP).clip(0, 255)
        image = Image.fromarray(scaled.astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def mask_values(mask: Image.Image) -> np.ndarray:
    """The numbers in a mask. A palette's colours are for display only, so they are not applied."""
    if mask.format in ("JPEG", "MPO"):
        raise InputError("is a JPEG, which blurs class numbers. Export the masks as PNG.")
    values = np.asarray(mask)
    if mask.mode == "1":
        return (values > 0).astype(np.uint8)
    if values.ndim == 3:
        colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
        if (colours != colours[..., :1]).any():
            raise InputError(
                "has colours, and nothing says which colour is which class. Set 'mask_colours', "
                "add a labelmap.txt, or export the masks with class numbers, as greyscale PNG."
            )
        values = values[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
        raise InputError("must hold whole numbers from 0 to 65535. Export the masks as PNG.")
    return values
