"""A store's training images as raw pixels of one size, so that a run need not decode them."""

import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timetrial.study.modalities import Size

DECODED = "decoded"  # a folder in the store


@dataclass(frozen=True)
class Decoded:
    store: Path
    size: Size
    samples: int
    mask_type: str | None

    @property
    def folder(self) -> Path:
        return self.store / DECODED / "x".join(map(str, self.size))

    @property
    def rows(self) -> dict[str, np.dtype]:
        """The dtype of one sample in each file. Masks are stored plus 1, so ignored is 0."""
        masks = {"masks": np.dtype((self.mask_type, self.size))} if self.mask_type else {}
        return {"images": np.dtype((np.uint8, (*self.size, 3))), **masks}

    @property
    def nbytes(self) -> int:
        return self.samples * sum(row.itemsize for row in self.rows.values())

    def is_written(self) -> bool:
        sizes = {self.folder / name: self.samples * row.itemsize for name, row in self.rows.items()}
        return all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())

    def mapped(self) -> dict[str, mmap.mmap]:
        maps = {}
        for name in self.rows:
            with (self.folder / name).open("rb") as file:
                maps[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return maps


def nearest(start: float, extent: float, source: int, wanted: int) -> np.ndarray:
    """Source indices for a nearest-neighbour resize. `start` and `extent` are fractions."""
    centres = (start + (np.arange(wanted) + 0.5) / wanted * extent) * source
    return np.minimum(centres.astype(np.int64), source - 1)
