"""Pretrained weights, from a file of tensors. No code in such a file is ever run."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from timetrial.common.errors import InputError


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        saved = None
    for key in ("state_dict", "model"):  # as training scripts wrap them
        saved = saved.get(key, saved) if isinstance(saved, dict) else saved
    if not isinstance(saved, dict) or not all(map(torch.is_tensor, saved.values())):
        raise InputError(
            f"weights: {path.name} is damaged, or holds more than tensors. Save the weights with "
            "torch.save(model.state_dict(), ...)."
        )
    return {name.removeprefix("module."): value for name, value in saved.items()}  # as DDP saves
