"""The recipe key `fast_layers`: faster ways to compute the same values, up to rounding.

Each replaces the forward pass of one class of layer. Weights and their names stay as they are.
"""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from timetrial.measure.products import linear

MOST_POSITIONS = 4  # of an output map; on larger ones, torch's own convolution is faster


def use_fast_layers(model: nn.Module, *, on_cpu: bool) -> None:
    """A forward pass that a subclass or the user has written is never replaced."""
    forwards = EVERYWHERE | (ON_A_CPU if on_cpu else {})
    for layer in model.modules():
        forward = forwards.get(f"{type(layer).__module__}.{type(layer).__name__}")
        if on_cpu and _is_depthwise(layer):
            forward = _depthwise
        if forward and "forward" not in vars(layer):
            layer.forward = MethodType(forward, layer)


def use_original_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if getattr(layer.forward, "__module__", None) == __name__:
            del layer.forward


def _is_depthwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.groups == layer.in_channels > 1
        and type(layer).forward.__module__.startswith(("torch.", "timm."))
    )


def _gelu(_: nn.Module, input: Tensor) -> Tensor:
    """GPT-2's activation as one kernel, in place of eight."""
    return functional.gelu(input, approximate="tanh")


def _segformer_decoder(decoder: Any, features: Sequence[Tensor]) -> Tensor:
    """Mix each map's channels before it is enlarged. Both steps are linear, so they commute."""
    size = [side // 4 for side in features[0].shape[2:]]
    fuse, *rest = decoder.fuse_stage
    stages = decoder.mlp_stage
    mixed = []
    weights = fuse.weight.flatten(1).chunk(len(stages), dim=1)
    for stage, weight, feature in zip(stages, weights, features[::-1], strict=False):
        part = functional.linear(stage.linear(feature.permute(0, 2, 3, 1)), weight)
        part = part.permute(0, 3, 1, 2)
        is_full = list(part.shape[2:]) == size
        mixed.append(part if is_full else functional.interpolate(part, size, mode="bilinear"))
    output = sum(mixed[1:], mixed[0])
    for layer in rest:
        output = layer(output)
    return output


def _linear(layer: Any, input: Tensor) -> Tensor:
    return linear(input, layer.weight, layer.bias)


def _max_pool(pool: Any, input: Tensor) -> Tensor:
    """Only with the channels last does torch pool several values at once."""
    if input.ndim != 4 or not input.is_contiguous() or pool.return_indices:
        return type(pool).forward(pool, input)
    reordered = input.contiguous(memory_format=torch.channels_last)
    return type(pool).forward(pool, reordered).contiguous()


def _convolution(conv: Any, input: Tensor) -> Tensor:
    """On a map of one pixel, all but the kernel's centre meets only padding."""
    is_centred = isinstance(conv.padding, tuple) and conv.dilation == (1, 1)
    is_centred = is_centred and conv.kernel_size == tuple(2 * each + 1 for each in conv.padding)
    if is_centred and _is_plain(conv, input) and input.shape[2:] == (1, 1):
        centre = conv.weight[:, :, *conv.padding].contiguous()
        return linear(input.flatten(1), centre, conv.bias)[:, :, None, None]
    return _small_convolution(conv, input)


def _is_plain(conv: Any, input: Tensor) -> bool:
    has_zeros = conv.padding_mode == "zeros" and isinstance(conv.padding, tuple)
    return has_zeros and conv.groups == 1 and input.ndim == 4


def _small_convolution(conv: Any, input: Tensor) -> Tensor:
    """On a tiny map, use one matrix product. oneDNN spends that time on reordering the weights."""
    if not _is_plain(conv, input):
        return type(conv).forward(conv, input)
    geometry = conv.kernel_size, conv.dilation, conv.padding, conv.stride
    height, width = (
        (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for side, kernel, dilation, padding, stride in zip(input.shape[2:], *geometry, strict=True)
    )
    if min(height, width) < 1 or height * width > MOST_POSITIONS or not len(input):
        return type(conv).forward(conv, input)
    patches = functional.unfold(input, *geometry).transpose(1, 2)
    weight = conv.weight
    channels_first = weight.is_contiguous()
    if not channels_first:
        patches = patches.unflatten(2, (input.shape[1], -1)).transpose(2, 3).flatten(2)
        weight = weight.permute(0, 2, 3, 1)
    output = linear(patches.contiguous(), weight.flatten(1), conv.bias)
    output = output.unflatten(1, (height, width)).permute(0, 3, 1, 2)
    return output.contiguous() if channels_first else output


def _depthwise(conv: Any, input: Tensor) -> Tensor:
    """Leave autocast for this layer. In bf16, its backward pass is several times slower."""
    if not torch.is_autocast_enabled("cpu"):
        return type(conv).forward(conv, input)
    with torch.autocast("cpu", enabled=False):
        output = type(conv).forward(conv, input.to(conv.weight.dtype))
    return output.to(torch.get_autocast_dtype("cpu"))


def _roi_align(pooler: Any, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: Any) -> Tensor:
    """Sum weighted pixels, all channels at once. torchvision's backward pass uses one thread."""
    corners = torch.cat(boxes).float()
    ratio = pooler.sampling_ratio
    if pooler.scales is None or ratio <= 0 or not len(corners):  # its first call finds the scales
        return type(pooler).forward(pooler, x, boxes, image_shapes)
    maps = [each for name, each in x.items() if name in pooler.featmap_names]
    pixels = torch.cat([each.permute(0, 2, 3, 1).flatten(0, 2) for each in maps])
    levels = pooler.map_levels(boxes)
    sides = torch.tensor([each.shape[2:] for each in maps])
    counts = len(boxes) * sides.prod(1)
    images = torch.repeat_interleave(torch.tensor([len(each) for each in boxes]))
    first = (counts.cumsum(0) - counts)[levels] + images * sides.prod(1)[levels]
    left, top, right, bottom = (corners * torch.tensor(pooler.scales)[levels, None]).T
    (height, width) = sides[levels].T
    (down, across) = pooler.output_size
    rows, row_weights = _neighbours(top, bottom, height, down, ratio)
    columns, column_weights = _neighbours(left, right, width, across, ratio)
    rows = first[:, None, None] + rows * width[:, None, None]
    indices = rows[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    pooled = functional.embedding_bag(
        indices.flatten(3).flatten(0, 2),
        pixels.float(),
        mode="sum",
        per_sample_weights=weights.flatten(3).flatten(0, 2),
    )
    pooled = pooled.unflatten(0, (len(corners), down, across)).permute(0, 3, 1, 2)
    return pooled.contiguous().to(pixels.dtype)


def _neighbours(
    start: Tensor, end: Tensor, side: Tensor, bins: int, ratio: int
) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin of each box reads, and their bilinear weights."""
    shares = ((torch.arange(bins * ratio) + 0.5) / (bins * ratio)).view(bins, ratio)
    start, end, side = (each[:, None, None] for each in (start, end, side))
    points = start + shares * (end - start).clamp(min=1)
    is_inside = (points >= -1) & (points <= side)
    points = points.clamp(min=0).minimum(side - 1)
    low = points.long()
    weights = torch.cat([1 - (points - low), points - low], 2) * is_inside.repeat(1, 1, 2) / ratio
    return torch.cat([low, (low + 1).minimum(side - 1)], 2), weights


# By name, so that no library is imported for a model that does not use it.
EVERYWHERE: dict[str, Callable[..., Tensor]] = {
    "transformers.activations.NewGELUActivation": _gelu,
    "segmentation_models_pytorch.decoders.segformer.decoder.SegformerDecoder": _segformer_decoder,
}
ON_A_CPU: dict[str, Callable[..., Tensor]] = {
    "torchvision.ops.poolers.MultiScaleRoIAlign": _roi_align,
    "torch.nn.modules.conv.Conv2d": _convolution,
    "torch.nn.modules.linear.Linear": _linear,
    "torch.nn.modules.pooling.MaxPool2d": _max_pool,
}
