"""Padded texts, under the names that Hugging Face's models take."""

import numpy as np
import torch

from timetrial.data.store.examples import Selection
from timetrial.tasks.base import Content

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def text_arrays(samples: Selection) -> dict[str, np.ndarray]:
    arrays = [samples.padded("tokens"), samples.mask("tokens").astype(np.int64)]
    if "types" in samples.split.lengths:
        arrays.append(samples.padded("types", 0))
    return dict(zip(INPUTS, arrays, strict=False))


def model_inputs(batch: Content) -> dict[str, torch.Tensor]:
    return {name: batch[name] for name in INPUTS if name in batch}
