"""Train a model that does not fit: shard or offload it (FSDP2), and checkpoint activations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from timetrial.measure.recipes import DTYPES, Choices
from timetrial.measure.world import World


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The model's repeated units: the compound parts of its outermost lists of layers."""
    for child in module.children():
        is_listed = isinstance(module, nn.ModuleList | nn.Sequential)
        is_callable = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        is_compound = any(each.numel() for part in child.children() for each in part.parameters())
        if is_listed and is_callable and is_compound:
            yield child
        else:
            yield from blocks_of(child)


def checkpoint_activations(model: nn.Module) -> bool:
    """Returns False if the model has no blocks."""
    blocks = dict.fromkeys(blocks_of(model))  # a shared block counts once
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    return bool(blocks)


def shard(
    model: nn.Module, world: World, choices: Choices, fill: Callable[[nn.Module], None]
) -> None:
    """Fill one block at a time, and keep only this rank's part of it."""
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    options: dict[str, Any] = {"mesh": init_device_mesh(world.device.handle.type, (world.size,))}
    if choices.gather_dtype:  # autocast deals with the inputs
        gathered = DTYPES[choices.gather_dtype]
        options["mp_policy"] = fsdp.MixedPrecisionPolicy(
            gathered, reduce_dtype=torch.float32, cast_forward_inputs=False
        )
    if choices.offload:
        options["offload_policy"] = fsdp.CPUOffloadPolicy(pin_memory=world.device.has_streams)
    for part in (*dict.fromkeys(blocks_of(model)), model):
        fill(part)
        fsdp.fully_shard(part, **options)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a tensor, which shares its memory. Without sharding, all of it."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor
