"""Crop, resize and flip for a whole batch of decoded images, on the device that trains.

`crops` has a row for each sample: left, top, width and height in whole pixels, then the flip.
Images are uint8, with the channels last in memory. Both ways to resize give the same pixels, up
to rounding.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.functional import grid_sample, interpolate

from timetrial.study.modalities import Size

# What `interpolate` calls. Called directly, it can write straight into the batch.
_resize: Callable[..., torch.Tensor] = torch._C._nn.upsample_bilinear2d


def snapped(windows: np.ndarray, stored: Size) -> tuple[np.ndarray, np.ndarray]:
    """Round windows to whole pixels. Returns the crops, and the same as shares for the boxes."""
    sides = np.array(stored[::-1])
    extent = np.rint(windows[:, 2:4] * sides).clip(min=1)
    corner = np.minimum(np.rint(windows[:, :2] * sides), sides - extent)
    flips = windows[:, 4:]
    crops = np.hstack([corner, extent, flips]).astype(np.int64)
    return crops, np.hstack([corner / sides, extent / sides, flips])


def crop_one_by_one(
    images: np.ndarray, indices: Sequence[int], crops: torch.Tensor, size: Size
) -> torch.Tensor:
    """Crop and resize on a CPU, one image at a time so that it stays in the cache, in uint8."""
    seen = torch.empty(len(indices), *size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    for out, index, crop in zip(seen.split(1), indices, crops.tolist(), strict=True):
        left, top, width, height, flip = crop
        part = images[index : index + 1, top : top + height, left : left + width].copy()
        image = torch.from_numpy(part).permute(0, 3, 1, 2)
        _resize(image.flip(3) if flip else image, size, False, out=out)
    return seen


def crop_together(images: torch.Tensor, crops: torch.Tensor, size: Size) -> torch.Tensor:
    """Crop and resize the whole batch on a GPU, in a few kernels and with no synchronisation."""
    rows, columns = _centres(crops, size, inset=0.5)
    height, width = images.shape[2:]
    x, y = columns[:, None, :] * (2 / width) - 1, rows[:, :, None] * (2 / height) - 1
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=3)
    seen = grid_sample(images.float(), grid, align_corners=False).round_()
    return seen.to(torch.uint8, memory_format=torch.channels_last)


def crop_masks(masks: torch.Tensor, crops: torch.Tensor, size: Size) -> torch.Tensor:
    """Crop and resize masks by nearest pixel, since class numbers must not be blended."""
    rows, columns = (centres.long() for centres in _centres(crops, size, inset=0.25))
    samples = torch.arange(len(masks), device=masks.device)
    return masks[samples[:, None, None], rows[:, :, None], columns[:, None, :]]


def flip_and_resize(images: torch.Tensor, crops: torch.Tensor, size: Size) -> torch.Tensor:
    """Flip and resize on a CPU, when nothing is cropped. It changes `images` in place."""
    for place in crops[:, 4].nonzero().ravel().tolist():
        images[place : place + 1] = images[place : place + 1].flip(3)
    return images if images.shape[2:] == size else interpolate(images, size, mode="bilinear")


def _centres(crops: torch.Tensor, size: Size, inset: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each shown row and column lies in the stored image, kept inside the crop."""
    left, top, width, height, flip = crops.float()[:, :, None].unbind(1)

    def along(start: torch.Tensor, extent: torch.Tensor, wanted: int) -> torch.Tensor:
        within = (torch.arange(wanted, device=crops.device) + 0.5) * extent / wanted
        return start + within.clamp(min=inset).minimum(extent - inset)

    columns = along(left, width, size[1])
    return along(top, height, size[0]), torch.where(flip > 0, columns.flip(1), columns)
