"""A store's training images as raw pixels of one size, so that a run decodes nothing."""

import math
import mmap
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from timetrial.data.parallel import on_all_cores
from timetrial.data.seals import seal
from timetrial.data.store import IGNORED_PIXEL, Manifest, Split
from timetrial.study.files import exclusively, require_space
from timetrial.study.workload import Size

DECODED = "decoded"  # a folder in the store


@dataclass(frozen=True)
class Decoded:
    store: Path
    size: Size
    samples: int
    mask_type: str | None

    @classmethod
    def of(cls, store: Path, manifest: Manifest, shown: Size, crop: float) -> "Decoded":
        """Large enough that the average crop is not enlarged, and no larger than the data."""
        zoom = 1 / math.sqrt((1 + crop) / 2)
        height, width = (
            min(round(side * zoom), most)
            for side, most in zip(shown, manifest.largest_size, strict=True)
        )
        facts, mask_type = manifest.facts, None
        if facts.annotation == "masks":
            mask_type = "uint8" if facts.classes <= np.iinfo(np.uint8).max else "int16"
        return cls(store, (height, width), facts.splits["train"].samples, mask_type)

    @property
    def folder(self) -> Path:
        return self.store / DECODED / "x".join(map(str, self.size))

    @property
    def rows(self) -> dict[str, np.dtype]:
        """For each file, the type of one sample. Masks count from the ignored pixel, which is 0."""
        masks = {"masks": np.dtype((self.mask_type, self.size))} if self.mask_type else {}
        return {"images": np.dtype((np.uint8, (*self.size, 3))), **masks}

    @property
    def nbytes(self) -> int:
        return self.samples * sum(row.itemsize for row in self.rows.values())

    def is_written(self) -> bool:
        files = ((self.folder / name, row) for name, row in self.rows.items())
        return all(
            path.is_file() and path.stat().st_size == self.samples * row.itemsize
            for path, row in files
        )

    def mapped(self) -> dict[str, mmap.mmap]:
        maps = {}
        for name in self.rows:
            with (self.folder / name).open("rb") as file:
                maps[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return maps

    def write(self) -> None:
        """Unless it is there. It appears whole or not at all."""
        if self.is_written():
            return
        with exclusively(self.store.parent / ".lock"):
            if self.is_written():
                return
            draft = self.folder.with_name("partial")
            for leftover in (draft, self.folder):
                shutil.rmtree(leftover, ignore_errors=True)
            require_space(self.store, self.nbytes, "decoding it (see a recipe's 'decoded_gb')")
            draft.mkdir(parents=True)
            _training_split.cache_clear()  # the store may have been made again
            for rows in on_all_cores(partial(_decode, self), range(self.samples)):
                for name, content in rows.items():
                    with (draft / name).open("ab") as file:
                        file.write(content)
            for name in self.rows:
                with (draft / name).open("ab") as file:
                    os.fsync(file.fileno())
            seal(draft)
            draft.rename(self.folder)


def nearest(start: float, extent: float, source: int, wanted: int) -> np.ndarray:
    """The source pixel under each of `wanted` pixels. `start` and `extent` are shares."""
    centres = (start + (np.arange(wanted) + 0.5) / wanted * extent) * source
    return np.minimum(centres.astype(np.int64), source - 1)


def _decode(decoded: Decoded, indices: Sequence[int]) -> dict[str, bytearray]:
    split, (height, width) = _training_split(decoded.store), decoded.size
    rows = {name: bytearray() for name in decoded.rows}
    for sample in map(split.sample, indices):
        rows["images"] += sample.image.resize((width, height), Image.Resampling.BILINEAR).tobytes()
        if (mask := sample.mask) is not None:
            picked = np.ix_(
                nearest(0, 1, mask.shape[0], height), nearest(0, 1, mask.shape[1], width)
            )
            rows["masks"] += (mask[picked] - IGNORED_PIXEL).astype(decoded.mask_type).tobytes()
    return rows


@lru_cache(maxsize=1)
def _training_split(store: Path) -> Split:
    return Split(store, "train")
