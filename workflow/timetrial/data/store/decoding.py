"""Decide which decoded pixels a run reads, if any, and write them."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from timetrial.common.errors import InputError
from timetrial.common.files import atomic_folder, require_space
from timetrial.common.locks import exclusively
from timetrial.common.parallel import IMAGES_PER_TASK, on_all_cores
from timetrial.common.progress import counting, showing_progress
from timetrial.data.store.checksums import write_checksums
from timetrial.data.store.decoded import Decoded, nearest
from timetrial.data.store.images import IGNORED_PIXEL, Split
from timetrial.data.store.manifest import read_manifest
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload


def decoded_for(workload: Workload, recipe: Recipe, store: Path) -> Decoded | None:
    """Describe a run's decoded data. None if it reads files, or if `decoded_gb` is too small."""
    manifest = read_manifest(store)
    if not recipe.wants_decoded or not manifest or not manifest.largest_size:
        return None
    # Large enough that the average crop is not enlarged, and no larger than the largest image.
    zoom = 1 / math.sqrt((1 + workload.crop) / 2)
    facts = manifest.facts
    shape = workload.shape(manifest.typical_size)
    sides = zip(shape, manifest.largest_size, strict=True)
    height, width = (min(round(side * zoom), most) for side, most in sides)
    mask_type = None
    if facts.annotation == "masks":
        mask_type = "uint8" if facts.classes <= np.iinfo(np.uint8).max else "int16"
    decoded = Decoded(store, (height, width), facts.splits["train"].samples, mask_type)
    if decoded.nbytes <= recipe.decoded_gb * 1e9:
        return decoded
    if recipe.input or recipe.data_in:  # the user asked for decoded data by name
        raise InputError(
            f"decoded_gb: '{workload.dataset}' takes {decoded.nbytes / 1e9:,.3g} GB decoded, and "
            f"the recipe allows {recipe.decoded_gb:g}. Raise it, or remove 'input' and 'data_in'."
        )
    return None


def write_decoded(decoded: Decoded) -> None:
    """Decode the training images, unless that has been done."""
    if decoded.is_written():
        return
    with exclusively(decoded.store.parent / ".lock"):
        if decoded.is_written():
            return
        with showing_progress("Decoding images"), atomic_folder(decoded.folder) as folder:
            require_space(folder, decoded.nbytes, "decoding it (see a recipe's 'decoded_gb')")
            _training_split.cache_clear()  # the store may have been made again
            batches = on_all_cores(partial(_decode, decoded), range(decoded.samples))
            for rows in counting(batches, "batches", math.ceil(decoded.samples / IMAGES_PER_TASK)):
                for name, content in rows.items():
                    with (folder / name).open("ab") as file:
                        file.write(content)
            write_checksums(folder)


def _decode(decoded: Decoded, indices: Sequence[int]) -> dict[str, bytearray]:
    split = _training_split(decoded.store)
    (height, width) = decoded.size
    rows = {name: bytearray() for name in decoded.rows}
    for sample in map(split.sample, indices):
        rows["images"] += sample.image.resize((width, height), Image.Resampling.BILINEAR).tobytes()
        if (mask := sample.mask) is not None:
            picked = mask[nearest(0, 1, len(mask), height)][:, nearest(0, 1, mask.shape[1], width)]
            rows["masks"] += (picked - IGNORED_PIXEL).astype(decoded.mask_type).tobytes()
    return rows


@lru_cache(maxsize=1)
def _training_split(store: Path) -> Split:
    return Split(store, "train")
