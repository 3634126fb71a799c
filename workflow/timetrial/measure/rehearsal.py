"""Build each model and pass a blank batch through it, so that bad settings stop before training.

Run as a program, with a JSON list of specs on standard input. It prints the first problem.
With --models-only, the runs are for other machines, and this one's hardware is not checked.
"""

import sys
import traceback
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from pydantic import TypeAdapter

from timetrial.data.download import weights_path
from timetrial.data.store import Objects, Sample, read_manifest
from timetrial.measure.team import is_out_of_memory, require_hardware
from timetrial.study.errors import InputError, about
from timetrial.study.settings import micro_batch
from timetrial.study.spec import Spec
from timetrial.tasks import load_task
from timetrial.tasks.parts.own_models import builder_in
from timetrial.tasks.parts.ranks import with_divisors
from timetrial.tasks.parts.shape import STRIDE, Shape, input_size
from timetrial.tasks.parts.views import View

LONGEST_REASON = 200


def rehearse(spec: Spec) -> None:
    """With a store, the real image size and the weights are used too."""
    workload, task = spec.work, load_task(spec.workload.task)
    manifest = read_manifest(spec.store) if spec.store else None
    typical = manifest.typical_size if manifest else (7 * STRIDE, 7 * STRIDE)
    shape = Shape(manifest.facts.classes if manifest else 2, input_size(workload, typical))
    # One sample a process is a case of its own: BatchNorm cannot train on a single value.
    count = min(2, micro_batch(workload, spec.target))
    if workload.reads_text:
        rows = np.zeros((count, workload.sequence_length), np.int64)
        content = task.collate(rows, np.arange(count), SimpleNamespace(mask_token=0), False)
        scored = content
        size, fix = f"{workload.sequence_length} tokens", "Check 'model_args'."
    else:
        blank = [_blank_sample()] * count, [View(shape.size)] * count
        content, scored = task.collate(*blank, True), task.collate(*blank, False)
        size = f"{shape.size[0]}×{shape.size[1]}"
        fix = "Check 'model_args', 'backbone' and 'image_size'."
    key, file = "model", workload.model_file
    try:
        with about(f"workloads.{spec.workload_name}."), torch.no_grad():
            if file and not manifest:  # it may be written for the data's own number of classes
                builder_in(file)
                return
            model = task.build(workload, shape).train()
            if (loss := task.loss(model, *with_divisors(task, model, [content]))).ndim:
                raise InputError(f"model: its loss has shape {tuple(loss.shape)}. Return the mean.")
            if file:
                task.assess(model.eval(), scored)
            if manifest and workload.weights:
                key, fix = "weights", "Name weights for this model or its backbone."
                weights = weights_path(workload.weights, spec.data_dir)
                task.build(workload, shape._replace(weights=weights))
    except InputError:
        raise
    except Exception as error:  # a model library can raise anything for a bad argument
        if is_out_of_memory(error):
            return  # that is for the run to find, on its own hardware
        if file:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(file.path)]
            fix = f"See line {lines[-1]} of {file.path.name}." if lines else "See docs/models.md."
        if "more than 1 value per channel" in str(error):
            is_split = workload.batch_size > spec.target.ranks
            key = "micro_batch" if is_split else "batch_size"
            fix = "BatchNorm needs at least 2 samples in each forward pass here."
        where = "cannot be loaded" if file and not manifest else f"fails at {size}"
        reason = " ".join(str(error).split())[:LONGEST_REASON]
        raise InputError(
            f"workloads.{spec.workload_name}.{key}: '{workload.without_paths().model}' {where} "
            f"({type(error).__name__}: {reason}). {fix}"
        ) from None


def _blank_sample() -> Sample:
    box = Objects(np.array([[8.0, 8, 24, 24]]), np.array([0]), np.array([False]))
    return Sample(Image.new("RGB", (32, 32)), 0, box, np.zeros((32, 32), np.int16))


def main() -> None:
    specs = TypeAdapter(list[Spec]).validate_json(sys.stdin.buffer.read())
    try:
        with redirect_stdout(sys.stderr):
            if "--models-only" not in sys.argv:
                for name, target in {spec.target_name: spec.target for spec in specs}.items():
                    require_hardware(name, target)
            smallest_last = sorted(specs, key=lambda s: -micro_batch(s.workload, s.target))
            for spec in {s.workload.model_dump_json(): s for s in smallest_last}.values():
                rehearse(spec)
    except InputError as error:
        print(error)


if __name__ == "__main__":
    main()
