"""Helpers that the built-in torchvision detectors and the user's detectors share."""

from typing import Any

from torch import nn


def in_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    """A forward hook that casts outputs to float32, since boxes are decoded in their precision."""
    if isinstance(outputs, dict):
        return {name: in_float32(module, inputs, value) for name, value in outputs.items()}
    if isinstance(outputs, list | tuple):
        return [in_float32(module, inputs, value) for value in outputs]
    return outputs.float()


def relabelled(objects: dict[str, Any], shift: int) -> dict[str, Any]:
    return {**objects, "labels": objects["labels"] + shift}
