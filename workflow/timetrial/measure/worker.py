"""One process of one run, from start-up to the record."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import torch

from timetrial.data.download import weights_path
from timetrial.data.store import Manifest, read_manifest
from timetrial.measure import provenance, recipes
from timetrial.measure.batches import Batch, Feeder
from timetrial.measure.clocks import phase
from timetrial.measure.evaluation import evaluate
from timetrial.measure.handover import Assignment, Handover
from timetrial.measure.loop import Trainer
from timetrial.measure.order import training_orders
from timetrial.measure.team import Team, assemble
from timetrial.measure.trace import Trace
from timetrial.study.errors import InputError
from timetrial.study.record import Clocks, Hashes, Losses, Quality, Record
from timetrial.study.shelf import write_record
from timetrial.study.spec import Spec, measuring_code_hash
from timetrial.tasks import load_task
from timetrial.tasks.parts.shape import Shape, input_size

# DDP regroups its buckets in the second step. A GPU also autotunes and raises its clocks.
WARMUP_STEPS = {"cpu": 2, "cuda": 10, "mps": 10}


def work(handover: Handover) -> None:
    assignment = handover.assignment()
    spec = assignment.spec
    team = assemble(spec.target_name, spec.target)
    manifest = read_manifest(spec.store) if spec.store else None
    if manifest is None:
        raise InputError(f"the prepared data in {spec.store} is gone. Run the study again.")
    draft, seconds = _draft(assignment, team, manifest), dict[str, float]()
    report = handover.report if team.rank == 0 else lambda *_: None
    try:
        _measure(assignment, team, manifest, draft, seconds, report)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        traceback.print_exc()
        with suppress(FileExistsError):  # several ranks can run out at once
            _save(assignment, draft, seconds, team)
        sys.stderr.flush()
        os._exit(1)  # the other ranks may be waiting for this one; torchrun now ends them
    if team.rank == 0:
        _save(assignment, draft, seconds, team)
    team.disband()


def _measure(
    assignment: Assignment,
    team: Team,
    manifest: Manifest,
    record: Record,
    seconds: dict[str, float],
    report: Callable[..., None],
) -> None:
    """Fill the record in as the run goes, so that it holds what was reached if memory runs out."""
    workload, samples = assignment.spec.workload, manifest.facts.splits["train"].samples
    steps, warmup_steps = workload.total_steps(samples), WARMUP_STEPS[team.device.type]
    record.effective |= {"steps": steps, "warmup_steps": warmup_steps}
    trainer, feeder = _set_up(assignment.spec, team, manifest, record)
    trace = Trace(steps, team)

    def batches(count: int) -> Iterator[Batch]:
        return feeder.batches(
            islice(training_orders(workload, samples, team.rank, team.size), count)
        )

    gc.freeze()  # collections in the timed loop need not visit the libraries' objects
    gc.enable()
    team.meet()
    seconds["startup"] = time.time() - assignment.launched
    report("warming up")
    with phase("warmup", seconds, team):
        trainer.warm_up(batches(warmup_steps))
    report("training", 0, steps)
    with phase("train", seconds, team):
        trainer.train(batches(steps), trace, lambda step: report("training", step, steps))
    record.samples = steps * workload.batch_size
    record.losses, record.hashes.order = trace.losses(), trace.order_hash()
    record.effective["pinned"] = feeder.pinned
    if trace.timeline.uses_events:
        seconds["train_by_events"] = max(team.gather(trace.timeline.seconds()[-1]))
    if record.losses.last is None or not all(
        p.isfinite().all() for p in trainer.model.parameters()
    ):
        record.status = "diverged"
        return
    report("evaluating")
    with phase("evaluation", seconds, team):
        record.quality = evaluate(trainer, feeder)
    seconds["total"] = time.time() - assignment.launched
    record.status = "ok"


def _set_up(spec: Spec, team: Team, manifest: Manifest, record: Record) -> tuple[Trainer, Feeder]:
    assert spec.store
    workload, task, device = spec.workload, load_task(spec.workload.task), team.device
    recipe = recipes.choose(
        spec.recipe, device.type, recipes.cuda_generation(device), workload.task
    )
    size = input_size(workload, manifest.typical_size, task.LONGEST_SIDE)
    feeder = Feeder(spec.store, workload, size, team, channels_last=recipe.channels_last)
    record.effective |= {
        "device": device.type,
        "processes": team.size,
        "threads": torch.get_num_threads(),
        "loader_workers": feeder.workers,
        "global_batch": workload.batch_size,
        "image_size": list(size),
        **recipes.apply_flags(recipe, device),
    }
    weights = weights_path(workload.weights, spec.data_dir) if workload.weights else None
    torch.manual_seed(workload.seed)  # and built on the CPU: the same weights for every device
    model = task.build(workload, Shape(len(manifest.classes), size, weights))
    record.effective["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    return Trainer(task, workload, recipe, team, model), feeder


def _draft(assignment: Assignment, team: Team, manifest: Manifest) -> Record:
    spec, workload = assignment.spec, assignment.spec.workload
    return Record(
        run_id=assignment.run_id,
        fingerprint=spec.fingerprint,
        workload=spec.workload_name,
        target=spec.target_name,
        recipe=spec.recipe,
        repeat=spec.repeat,
        status="oom",  # the only way for it to be saved unfinished
        started=datetime.fromtimestamp(assignment.launched, UTC),
        clocks=Clocks(),
        quality=Quality(metric=load_task(workload.task).METRIC),
        settings=spec.all_settings(),
        effective={},
        dataset=manifest.facts,
        hardware=provenance.hardware(team),
        libraries={},
        hashes=Hashes(data=manifest.data_hash, code=measuring_code_hash(workload.task)),
        losses=Losses(),
    )


def _save(assignment: Assignment, record: Record, seconds: dict[str, float], team: Team) -> None:
    spec = assignment.spec
    record.clocks = Clocks(
        checkpoint=0, **{name: round(value, 6) for name, value in seconds.items()}
    )
    record.libraries = provenance.libraries(team.device)
    if spec.workload.weights:
        record.hashes.weights = provenance.file_hash(
            weights_path(spec.workload.weights, spec.data_dir)
        )
    write_record(record, spec.record_path(assignment.run_id))


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own; the others say it in words."""
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error).lower() for sign in signs
    )
