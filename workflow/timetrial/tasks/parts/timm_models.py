"""Classifiers and backbones from timm, which never reach for the network."""

from typing import Any

import timm
from torch import nn

from timetrial.study.errors import InputError, suggest
from timetrial.tasks.parts.shape import Shape


def require_timm_name(name: str, key: str) -> None:
    if ":" in name or not timm.is_model(name):
        hint = suggest(name, timm.list_models(), "Use a name from `timm.list_models()`.")
        raise InputError(f"{key}: timm has no model '{name}'. {hint}")


def timm_model(name: str, key: str, shape: Shape, **arguments: Any) -> Any:
    require_timm_name(name, key)
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        height, width = shape.size
        arguments = {"img_size": height if height == width else shape.size, **arguments}
    if shape.weights:
        arguments |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": str(shape.weights), "custom_load": False},
        }
    model = timm.create_model(name, **arguments)
    if shape.weights and arguments.get("features_only"):
        _require_loaded(model, shape)
    return model


def _require_loaded(backbone: nn.Module, shape: Shape) -> None:
    """timm loads backbones leniently, so another model's weights would pass without a word."""
    from safetensors import safe_open

    def flat(name: str) -> str:
        return name.replace("_", ".").removeprefix("model.")  # as timm's feature wrappers rename

    with safe_open(shape.weights, "pt") as file:
        offered = set(map(flat, file.keys()))
    if missing := [name for name, _ in backbone.named_parameters() if flat(name) not in offered]:
        raise InputError(
            f"weights: they have no '{missing[0]}', so they are not for this backbone. "
            "Name the backbone's own timm weights."
        )
