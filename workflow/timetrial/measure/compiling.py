"""Apply torch.compile, and count its graphs so that an eager run is never called compiled."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from timetrial.common.errors import InputError
from timetrial.launch.channel import COMPILER_FAILED
from timetrial.measure.sharding import blocks_of
from timetrial.measure.world import World

SHARE_IN_BLOCKS = 0.5
MOST_VARIANTS = 128  # of a block; past torch's own limit of 8, the others would run eagerly
WITHOUT = "use a recipe with `compile: false`"


def compiled_graphs() -> int:
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"]


def can_compile(world: World, *, insist: bool) -> bool:
    """Try compiling a small function on every rank. That needs Triton or a C++ compiler."""
    before = compiled_graphs()
    obstacle = None
    try:
        torch.compile(lambda x: x * 2 + 1)(torch.ones(2, device=world.device.handle))
        if compiled_graphs() == before:
            obstacle = "an environment variable turns it off"
    except Exception as error:  # each missing tool has an exception of its own
        obstacle = _in_short(error)
    obstacle = next(filter(None, world.all_gather(obstacle)), None)
    if obstacle and insist:
        raise InputError(
            f"compile: it does not work here ({obstacle}). Install a C++ compiler and, for a GPU, "
            f"Triton; or {WITHOUT}."
        )
    if obstacle:
        print(f"Training without torch.compile: {obstacle}", file=sys.stderr)
    return obstacle is None


def static_parts(model: nn.Module) -> list[nn.Module]:
    """The modules whose shapes do not depend on the data. A detector names its own."""
    own_parts = getattr(model, "static_parts", None)
    return own_parts() if own_parts else [model]


def compile_model(
    model: nn.Module, *, static: bool, mode: str | None = None, by_blocks: bool = False
) -> None:
    """Compile in place, so that the weights keep their names in a checkpoint."""
    parts = static_parts(model)
    if by_blocks:
        parts = [block for part in parts for block in repeated_blocks(part) or [part]]
        torch._dynamo.config.recompile_limit = MOST_VARIANTS
    for part in parts:
        part.compile(dynamic=False if static else None, mode=mode)


def repeated_blocks(model: nn.Module) -> list[nn.Module]:
    """Its innermost blocks, or none unless they repeat and hold most of its weights.

    Blocks of one class and shape share their compiled code, so a deep model compiles quickly.
    """
    blocks = [inner for block in blocks_of(model) for inner in repeated_blocks(block) or [block]]
    held = sum(weight.numel() for block in blocks for weight in block.parameters())
    is_repeated = len({type(block) for block in blocks}) < len(blocks)
    is_most = held >= SHARE_IN_BLOCKS * sum(weight.numel() for weight in model.parameters())
    return blocks if is_repeated and is_most else []


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        from_compiler = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
        if from_compiler and "out of memory" not in str(error):
            raise InputError(
                f"{COMPILER_FAILED} ({_in_short(error)}). To go on, {WITHOUT}."
            ) from error
        raise


def _in_short(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
