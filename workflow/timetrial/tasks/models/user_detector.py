"""The user's own detector, with the conventions of torchvision's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from timetrial.common.errors import InputError
from timetrial.tasks._shared.augmentation import IMAGENET_MEAN, IMAGENET_STD
from timetrial.tasks.models.config import ModelConfig
from timetrial.tasks.models.detector_parts import in_float32, relabelled
from timetrial.tasks.models.user import UserModel


class UserDetector(UserModel):
    """Gives the user's detector pixels from 0 to 1, and labels with 0 as the background."""

    mean: torch.Tensor
    std: torch.Tensor
    has_rows_for_each_class = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(replace(config, classes=config.classes + 1))
        for name, values in {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}.items():
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        # Under autocast, torchvision's boxes would be in bf16, with steps of 4 pixels above 512.
        for name, part in self.model.named_modules():
            if name.rpartition(".")[2] in ("head", "box_predictor") and _is_torchvisions(part):
                part.register_forward_hook(in_float32)
            elif name.endswith("anchor_generator") and _is_torchvisions(part):
                part.register_forward_pre_hook(_maps_in_float32)

    def static_parts(self) -> list[nn.Module]:
        """The part to compile: its `backbone`, or else its first part with parameters."""
        parts = (part for part in self.model.children() if list(part.parameters()))
        return [getattr(self.model, "backbone", None) or next(parts, self.model)]

    def forward(self, images: torch.Tensor, targets: list[dict[str, Any]] | None = None) -> Any:
        pixels = self.laid_out(torch.addcmul(self.mean, images, self.std))
        if targets is None:
            return self._detections(self.model(pixels), len(images))
        targets = [relabelled(target, 1) for target in targets]
        loss = self.model(pixels, targets)
        if self.own_loss:
            loss = self.own_loss(loss, targets)
        terms = list(loss.values()) if isinstance(loss, Mapping) else [loss]
        if not terms or not all(torch.is_tensor(term) and term.numel() == 1 for term in terms):
            raise InputError(
                "model: given images and targets, a detector must return its loss, or a dict of "
                f"losses, each as one number. This one returns a {type(loss).__name__}."
            )
        return sum(term.sum() for term in terms)

    def _detections(self, output: Any, images: int) -> list[dict[str, torch.Tensor]]:
        if not isinstance(output, list) or len(output) != images or not all(map(_is_found, output)):
            raise InputError(
                "model: given images alone, a detector must return a list with a dict for each "
                "image, of 'boxes' (n, 4), 'labels' (n) and 'scores' (n)."
            )
        return [relabelled(found, -1) for found in output]


def _is_torchvisions(part: nn.Module) -> bool:
    return any(kind.__module__.startswith("torchvision.") for kind in type(part).__mro__)


def _maps_in_float32(_: nn.Module, inputs: Any) -> Any:
    """A pre-hook that gives the anchor generator float32 maps. It reads only shape and type."""
    images, maps = inputs
    return images, [each.new_empty((), dtype=torch.float32).expand(each.shape) for each in maps]


def _is_found(found: Any) -> bool:
    if not isinstance(found, dict):
        return False
    keys = ("boxes", "labels", "scores")
    boxes, labels, scores = (getattr(found.get(key), "shape", ()) for key in keys)
    return len(labels) == 1 and scores == labels and boxes == (*labels, 4)
