"""torch.compile, and the proof that it happened: an eager run is never called compiled."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from timetrial.measure.handover import COMPILER_FAILED
from timetrial.measure.team import Team
from timetrial.study.errors import InputError

WITHOUT = "use a recipe with `compile: false`"


def compiled_graphs() -> int:
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"]


def can_compile(team: Team, *, insist: bool) -> bool:
    """The same on every rank. It tries a small function, which needs Triton or a C++ compiler."""
    before, obstacle = compiled_graphs(), None
    try:
        torch.compile(lambda x: x * 2 + 1)(torch.ones(2, device=team.device))
        if compiled_graphs() == before:
            obstacle = "an environment variable turns it off"
    except Exception as error:  # each missing tool has an exception of its own
        obstacle = _in_short(error)
    obstacle = next(filter(None, team.gather(obstacle)), None)
    if obstacle and insist:
        raise InputError(
            f"compile: it does not work here ({obstacle}). Install a C++ compiler and, for a GPU, "
            f"Triton; or {WITHOUT}."
        )
    if obstacle:
        print(f"Training without torch.compile: {obstacle}", file=sys.stderr)
    return obstacle is None


def steady_parts(model: nn.Module) -> list[nn.Module]:
    """Those whose shapes do not depend on the data. A detector names its own."""
    return getattr(model, "steady_parts", lambda: [model])()


def compile_model(model: nn.Module, *, static: bool) -> None:
    """In place, so that checkpoints keep their names."""
    for part in steady_parts(model):
        part.compile(dynamic=False if static else None)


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
