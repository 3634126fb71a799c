"""Put several short examples into one row. Their positions keep attention within each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from timetrial.common.errors import InputError
from timetrial.data.store.examples import IGNORED, TOKENS_MULTIPLE, Selection

TOLERANCE = 1e-3


def rows_for(lengths: Sequence[int], most_tokens: int) -> tuple[list[list[int]], int]:
    """The examples of each row, and the rows' width. Longest first, each joins the emptiest row."""
    rows: list[list[int]] = [[] for _ in range(math.ceil(sum(lengths) / most_tokens))]
    filled = [0] * len(rows)
    for example in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        row = filled.index(min(filled))
        rows[row].append(example)
        filled[row] += lengths[example]
    return rows, TOKENS_MULTIPLE * math.ceil(max(filled) / TOKENS_MULTIPLE)


def packed_arrays(samples: Selection) -> dict[str, Any]:
    tokens = samples.padded("tokens")
    truth = samples.padded("truth", IGNORED)
    truth[:, 0] = IGNORED  # or the example before would predict it
    lengths = samples.lengths("tokens").tolist()
    rows, width = rows_for(lengths, samples.split.most_tokens)
    shape = len(rows), width
    packed = {
        "tokens": np.full(shape, samples.split.pad_token),
        "truth": np.full(shape, IGNORED),
        "positions": np.zeros(shape, np.int64),
    }
    for row, examples in enumerate(rows):
        start = 0
        for example in examples:
            length = lengths[example]
            place = row, slice(start, start + length)
            packed["tokens"][place] = tokens[example, :length]
            packed["truth"][place] = truth[example, :length]
            packed["positions"][place] = np.arange(length)
            start += length
    return packed | {"scored": int((packed["truth"] != IGNORED).sum())}


@torch.no_grad()
def require_packable(model: nn.Module) -> None:
    """Try it, since some kinds of model take no notice of positions that start again."""
    tokens = torch.arange(3, 11)[None]
    positions = torch.arange(4).repeat(2)[None]
    together = model.eval()(tokens, positions)[:, 4:]
    alone = model(tokens[:, 4:])
    if (together - alone).norm() > TOLERANCE * alone.norm():
        raise InputError("packing: in this model, examples in one row see each other. Remove it.")
