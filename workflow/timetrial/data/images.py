"""Encoded bytes to pixels, the same way when a dataset is prepared and when it is trained on."""

import io

import numpy as np
from PIL import Image, ImageOps

from timetrial.study.errors import InputError

EIGHT_BIT_STEP = 257  # 65535 / 255


def open_image(encoded: bytes) -> Image.Image:
    return Image.open(io.BytesIO(encoded))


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
                "has colours, and nothing says which colour is which class. Export the masks "
                "with class numbers, as greyscale or palette PNG."
            )
        values = values[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > np.iinfo(np.uint16).max:
        raise InputError("must hold whole numbers from 0 to 65535. Export the masks as PNG.")
    return values
