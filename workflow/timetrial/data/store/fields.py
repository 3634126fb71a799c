"""Write the fields of one split's samples, each into its own file."""

import hashlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from timetrial.data.examples.encoding import Joined


class FieldWriter:
    """Samples are written end to end, except that an array which they share is written once."""

    def __init__(self, file: BinaryIO, dtype: np.dtype) -> None:
        self.lengths: list[int] = []
        self.parts: list[list[tuple[int, int]]] = []  # for `Joined`: each part's place in the file
        self.checksum = hashlib.sha256()  # of the samples, however they are stored
        self._file = file
        self._dtype = dtype
        self._shared: dict[int, tuple[int, np.ndarray]] = {}  # kept, so that no id is used again

    def add(self, values: Sequence[int] | np.ndarray | Joined) -> np.ndarray:
        """Write one sample's values, and return them."""
        if isinstance(values, Joined):
            places = []
            for whole, start, end in values.parts:
                offset = self._offset(whole)
                places.append((offset + start, offset + end))
            self.parts.append(places)
            pieces = [whole[start:end] for whole, start, end in values.parts]
            array = np.concatenate(pieces, dtype=self._dtype)
        else:
            array = np.asarray(values, self._dtype)
            self._file.write(array.tobytes())
        self.checksum.update(array.tobytes())
        self.lengths.append(len(array))
        return array

    def _offset(self, whole: np.ndarray) -> int:
        if id(whole) not in self._shared:
            self._shared[id(whole)] = self._file.tell() // self._dtype.itemsize, whole
            self._file.write(whole.astype(self._dtype).tobytes())
        return self._shared[id(whole)][0]
