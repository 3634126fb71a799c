"""The prepared store for examples of different lengths. Each field of a split is one file."""

import json
import math
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from timetrial.data.store.tokens import TOKEN, VOCABULARY

IGNORED = -100  # a token with no loss, as torch's cross-entropy has it
SAMPLE_RATE = 16_000
WHISPER_SECONDS = 30  # it pads every clip to this
LOUDEST = 2**15 - 1
# Padded lengths are rounded up to these, since a device prepares its kernels for each new shape.
MULTIPLES = {"audio": SAMPLE_RATE // 10}
TOKENS_MULTIPLE = 8
LENGTHS_IN_A_DOUBLING = 4  # for CUDA graphs: 64, 80, 96, 112, 128, 160, ...
MODEL_INPUTS = ("tokens", "targets", "audio")  # the fields whose lengths are the work


def stored_type(field: str) -> np.dtype:
    return np.dtype("<i2") if field == "audio" else TOKEN


class Examples:
    def __init__(self, store: Path, name: str, few_lengths: bool = False) -> None:
        self.store = store
        self.few_lengths = few_lengths
        with np.load(store / VOCABULARY) as saved:
            self.counts = saved["counts"]  # of each token that training predicts
            self.pad_token = int(saved["pad_token"])
            self.most_tokens = int(saved["length"])
            # The token that starts a target, or the last of Whisper's prompt; or else -1.
            self.target_language = int(saved["language"])
        with np.load(store / f"{name}.npz") as saved:
            self.lengths: dict[str, np.ndarray] = dict(saved)
        # Where samples share values, as the windows of a paragraph do: the places of their parts.
        with np.load(store / f"{name}.parts.npz") as saved:
            self._parts: dict[str, np.ndarray] = dict(saved)
        self._ends = {field: lengths.cumsum() for field, lengths in self.lengths.items()}
        self._values = {
            field: np.memmap(store / f"{name}.{field}", stored_type(field), "r")
            for field in self.lengths
        }

    def __len__(self) -> int:
        return len(next(iter(self.lengths.values())))

    def values(self, field: str, index: int) -> np.ndarray:
        if field in self._parts:
            whole = np.asarray(self._values[field])  # a memmap is slower to slice
            return np.concatenate([whole[a:b] for a, b in self._parts[field][index].tolist()])
        end = self._ends[field][index]
        return self._values[field][end - self.lengths[field][index] : end]

    def width(self, field: str, indices: np.ndarray) -> int:
        """The length that these samples are padded to in training."""
        if field == "audio" and self.target_language >= 0:
            return WHISPER_SECONDS * SAMPLE_RATE
        longest = self.lengths[field][indices].max()
        step = MULTIPLES.get(field, TOKENS_MULTIPLE)
        if self.few_lengths:
            step = max(step, 2 ** int(longest).bit_length() // (2 * LENGTHS_IN_A_DOUBLING))
        rounded = math.ceil(longest / step) * step
        return rounded if field in ("audio", "letters") else min(rounded, self.most_tokens)

    def amounts(self, indices: np.ndarray) -> tuple[int, int]:
        """The tokens or audio samples in one global batch: the real ones, and with the padding."""
        fields = [field for field in MODEL_INPUTS if field in self.lengths]
        real = sum(int(self.lengths[field][indices].sum()) for field in fields)
        return real, sum(self.width(field, indices) for field in fields) * len(indices)

    @cached_property
    def references(self) -> Any:
        """What each validation sample is scored against. Questions are listed with paragraphs."""
        return json.loads((self.store / "val.references").read_bytes())

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.store, trust_remote_code=False)


class Selection(NamedTuple):
    """Some samples of a split, as arrays of one row each."""

    split: Examples
    indices: np.ndarray
    global_batch: np.ndarray | None  # padding follows it, so that every target does the same work

    def padded(self, field: str, fill: int | None = None) -> np.ndarray:
        """`fill` is the tokenizer's padding by default."""
        fill = self.split.pad_token if fill is None else fill
        rows = np.full((len(self.indices), self._width(field)), fill, stored_type(field))
        for row, index in zip(rows, self.indices.tolist(), strict=True):
            values = self.split.values(field, index)
            row[: len(values)] = values
        return rows if field == "audio" else rows.astype(np.int64)

    def mask(self, field: str) -> np.ndarray:
        return np.arange(self._width(field)) < self.lengths(field)[:, None]

    def lengths(self, field: str) -> np.ndarray:
        return self.split.lengths[field][self.indices]

    def _width(self, field: str) -> int:
        if self.global_batch is None or field in ("label", "span"):
            return int(self.lengths(field).max())
        return self.split.width(field, self.global_batch)


class BlankSelection(NamedTuple):
    """Stands for a Selection of the longest examples, where there is no data."""

    samples: int
    length: int  # in tokens, or seconds

    @property
    def split(self) -> SimpleNamespace:
        return SimpleNamespace(lengths={}, few_lengths=False, pad_token=0, target_language=-1)

    def padded(self, field: str, fill: int | None = None) -> np.ndarray:
        shape = self.samples, self.lengths(field)[0]
        return np.ones(shape, stored_type(field) if field == "audio" else np.int64)

    def mask(self, field: str) -> np.ndarray:
        """With a little padding, or a model would do without the mask."""
        return np.arange(self.lengths(field)[0]) < self.lengths(field)[:, None] - 1

    def lengths(self, field: str) -> np.ndarray:
        sizes = {
            "label": 1,
            "span": 2,
            "audio": self.length * SAMPLE_RATE,
            "letters": 4 * self.length,
        }
        return np.full(self.samples, sizes.get(field, self.length))
