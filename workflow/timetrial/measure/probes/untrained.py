"""The untrained model's output on a fixed batch, in a form that fits in a record.

Losses cannot show that two runs did the same work: BatchNorm and dropout move them by some percent.
Nor can a hash of the weights, whose last bits differ between instruction sets.
"""

import traceback

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from timetrial.measure.compiling import static_parts
from timetrial.measure.input.order import BatchPlan
from timetrial.measure.input.pipeline import Source
from timetrial.tasks.base import Task

SAMPLES = 2
VALUES_FROM_EACH_OUTPUT = 2**16
SKETCH_LENGTH = 32


@torch.no_grad()
def untrained_output(task: Task, model: nn.Module, source: Source) -> list[float] | None:
    """Sketch the output. Call it while the model is on the CPU, where no TF32 is forced on it."""
    values: list[np.ndarray] = []

    def note(_: object, __: object, outputs: object) -> None:
        for each in filter(torch.is_tensor, tree_leaves(outputs)):
            stride = each.numel() // VALUES_FROM_EACH_OUTPUT + 1
            values.append(each.flatten()[::stride].double().numpy())

    # A detector's final boxes jump with the smallest change, so its heads are read instead.
    hooks = [part.register_forward_hook(note) for part in static_parts(model)]
    try:
        plan = BatchPlan(np.arange(min(SAMPLES, len(source.splits["val"]))))
        task.evaluate(model.eval(), source.load(plan).content)
        return sketch(np.concatenate(values))
    except Exception:  # the tables then say that it is missing; the run must go on
        traceback.print_exc()
        return None
    finally:
        for hook in hooks:
            hook.remove()


def sketch(values: np.ndarray) -> list[float] | None:
    """Shorten a vector to sums with random signs, which keep the distance between two vectors."""
    random = np.random.RandomState(0)
    bins, signs = random.randint(SKETCH_LENGTH, size=len(values)), random.rand(len(values)) < 0.5
    sums = np.bincount(bins, np.where(signs, values, -values), SKETCH_LENGTH)
    return [float(f"{each:.7g}") for each in sums] if np.isfinite(sums).all() else None
