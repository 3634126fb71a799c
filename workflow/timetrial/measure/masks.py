"""Keep transformers from reading the device while it builds an attention mask.

It looks whether a batch has any padding, and whether its rows are packed. Each look makes the
host wait for the GPU, and none can be captured in a CUDA graph.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from timetrial.tasks.models.user import UserModel

MASKING = "transformers.masking_utils"


def is_from_transformers(model: nn.Module) -> bool:
    """The user's own model is left alone, since it may pack its rows itself."""
    inner = getattr(model, "model", None)
    is_theirs = type(inner).__module__.startswith("transformers.")
    return is_theirs and MASKING in sys.modules and not isinstance(model, UserModel)


@contextmanager
def masks_without_reads(is_packed: bool) -> Iterator[None]:
    masking = vars(sys.modules[MASKING])
    real = {name: masking[name] for name in ("is_tracing", "find_packed_sequence_indices")}
    masking["is_tracing"] = _must_not_be_read
    if not is_packed:
        masking["find_packed_sequence_indices"] = _no_packing
    try:
        yield
    finally:
        masking.update(real)


def _must_not_be_read(mask: torch.Tensor | None = None) -> bool:
    return mask is not None


def _no_packing(positions: torch.Tensor) -> None:
    return None
