"""Models of your own, one for each image task. docs/models.md gives the contract."""

import torch
from torch import nn


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.ReLU())


def classifier(classes: int, image_size: tuple[int, int], width: int = 16) -> nn.Module:
    features = width * (image_size[0] // 2) * (image_size[1] // 2)
    body = _block(3, width), _block(width, width, stride=2)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(features, classes))


def segmenter(classes: int) -> tuple[nn.Module, nn.Module]:
    """With a loss of its own, which counts the background for less."""
    model = nn.Sequential(_block(3, 16), _block(16, 16), nn.Conv2d(16, classes, 1))
    return model, nn.CrossEntropyLoss(weight=torch.tensor([0.2] + [1.0] * (classes - 1)))


def detector(classes: int, image_size: tuple[int, int]) -> nn.Module:
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    backbone = nn.Sequential(_block(3, 16, 2), _block(16, 32, 2), _block(32, 32, 2))
    backbone.out_channels = 32
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    return FCOS(backbone, classes, min(image_size), max(image_size), anchor_generator=anchors)
