"""One rank's view of a run, and the two steps before its training: start-up and warm-up."""

import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from timetrial.launch.channel import CAPTURE_FAILED, Channel
from timetrial.launch.config import RunConfig
from timetrial.measure import provenance, recipes
from timetrial.measure.compiling import can_compile, compiled_graphs, explaining_failures
from timetrial.measure.deferred import DeferredWeights
from timetrial.measure.distributed import parallelize
from timetrial.measure.graphs import GraphedTrainer
from timetrial.measure.input.pipeline import InputPipeline
from timetrial.measure.layers import use_fast_layers
from timetrial.measure.probes.untrained import untrained_output
from timetrial.measure.sharding import checkpoint_activations, local, shard
from timetrial.measure.step import Trainer
from timetrial.measure.timing import PhaseTimer, Stopwatch
from timetrial.measure.weights import (
    cast_statistics,
    changing,
    dtype_of,
    has_statistics,
    held_dtype,
    set_attention,
)
from timetrial.measure.world import World, join_world
from timetrial.records.environment import speed_variables
from timetrial.records.imports import import_hashes
from timetrial.records.parts import Clocks, Effective, Measurement, Quality
from timetrial.records.protocol import TIMING
from timetrial.tasks._shared.output_layer import use_lean_output
from timetrial.tasks._shared.packing import require_packable
from timetrial.tasks.base import Task, load_task
from timetrial.tasks.models.user import takes_channels_last


@dataclass(frozen=True)
class Run:
    """`result` is filled in as the run goes, so that it is of use even if memory runs out."""

    config: RunConfig
    world: World
    channel: Channel
    stopwatch: Stopwatch
    result: Measurement

    @classmethod
    def start(cls, channel: Channel) -> "Run":
        config = channel.config()
        world = join_world(config)
        world.device.libraries()  # this fails with an old cuDNN, and must not after the training
        result = Measurement(provenance.hardware(world), Quality(config.info.metric))
        return cls(config, world, channel, Stopwatch(world, config.launched), result)

    def report(self, state: str, step: int = 0, steps: int = 0) -> None:
        if self.world.rank == 0:
            self.channel.send_progress(state, step, steps)

    def send_result(self) -> None:
        """Send the measurement as it stands. The launcher makes a record of the last one."""
        result = self.result
        clocks = {name: round(seconds, 6) for name, seconds in self.stopwatch.seconds.items()}
        result.clocks = Clocks(**clocks)
        if result.status != "ok" or result.quality.error:
            result.clocks.total = None  # the whole job was not done
        result.libraries = provenance.libraries(self.world.device)
        result.environment = speed_variables(os.environ)
        self.channel.send_measurement(result)


class Before(NamedTuple):
    """The state of the process before any of the user's code has run."""

    switches: dict[str, Any]
    modules: set[str]


class Setup(NamedTuple):
    task: Task
    model: nn.Module
    choices: recipes.Choices
    data: InputPipeline
    timer: PhaseTimer
    warmup_steps: int
    before: Before


def start_up(run: Run) -> Setup:
    """Apply the recipe, open the data, and build the model on its device."""
    config = run.config
    world = run.world
    task = load_task(config.task)
    choices = recipes.choose(config, world)
    timer = PhaseTimer(world.device)
    data = InputPipeline(config, choices, world, timer)
    # Each loader worker makes a batch during warm-up, since it may still have imports to do.
    warmup_steps = max(world.device.warmup_steps, data.training_workers)
    run.result.effective = Effective(
        device=config.needs.device,
        processes=world.size,
        global_batch=config.training.batch_size,
        micro_batch=config.training.micro_batch,
        steps=config.training.steps,
        seed=config.training.seed,
        warmup_steps=warmup_steps,
        input="decoded" if config.decoded else data.source.kind,
        decoded_size=config.decoded.size if config.decoded else None,
        **config.info.modality.size_setting(config.model.shape),
        **recipes.apply(choices, world.device),
    )
    before = Before(world.device.switches(), set(sys.modules))
    deferred = DeferredWeights() if is_deferred(config, task, choices) else None
    with deferred or nullcontext():
        model = _build_model(run, task, before)
    with run.stopwatch.paused():  # these checks are ours, and no part of the user's job
        with deferred or nullcontext():
            if world.rank == 0:  # the others have the same weights
                run.result.probes.untrained_output = untrained_output(task, model, data.source)
            if config.packing:
                require_packable(model)
        if choices.channels_last and not takes_channels_last(task, model, config.model.shape):
            choices = replace(choices, channels_last=False)
            data.choices = choices
            run.result.effective.channels_last = False
    if choices.gather_dtype and has_statistics(model):  # they would not fit its weights
        choices = replace(choices, gather_dtype=None)
        run.result.effective.gather_dtype = None
    _move_to_device(run, model, choices, deferred)
    import_module("torch._dynamo.utils")  # or the optimiser would, on the warm-up clock
    return Setup(task, model, choices, data, timer, warmup_steps, before)


def is_deferred(config: RunConfig, task: Task, choices: recipes.Choices) -> bool:
    """Whether a process builds only its own shards.

    Other code than transformers' may read its weights unseen, and generating would make each
    weight again for every token.
    """
    is_known = not (config.model.file or config.info.modality.has_pixels or task.generates)
    return choices.uses_fsdp and is_known


def _build_model(run: Run, task: Task, before: Before) -> nn.Module:
    """Build it on the CPU, so that every device gets the same weights, and describe it."""
    config = run.config
    if threads := config.recipe.get("threads"):
        torch.set_num_threads(threads)
    torch.manual_seed(config.training.seed)
    model = task.build(config.model)
    read_back(run, before)
    effective = run.result.effective
    effective.parameters = sum(each.numel() for each in model.parameters())
    effective.family = provenance.family(model, config.info.modality.has_pixels)
    if config.model.auto:
        trained = (each for each in model.parameters() if each.requires_grad)
        effective.trainable_parameters = sum(each.numel() for each in trained)
        effective.model_revision = config.model.auto.revision
    return model


def _move_to_device(
    run: Run, model: nn.Module, choices: recipes.Choices, deferred: DeferredWeights | None
) -> None:
    """Move the model, in the form that the recipe asks for."""
    device = run.world.device
    effective = run.result.effective

    def fill(part: nn.Module) -> None:
        for weight in part.parameters():
            if not hasattr(weight, "to_local"):  # it is not sharded yet
                value = deferred.value(weight.data) if deferred else weight.data
                weight.data = value.to(held_dtype(weight, choices))

    if choices.activation_checkpointing and not checkpoint_activations(model):
        effective.activation_checkpointing = None
    if choices.attention:
        is_auto = run.config.model.auto
        effective.attention = set_attention(model, choices.attention) if is_auto else None
    model.train()
    if deferred:
        deferred.fill_all_but(model.parameters())
    cast_statistics(model, choices)
    if choices.uses_fsdp:
        shard(model, run.world, choices, fill)
    else:
        fill(model)
        layout = torch.channels_last if choices.channels_last else torch.preserve_format
        model.to(device.handle, memory_format=layout)  # type: ignore[call-overload]
    if choices.weights_dtype:
        effective.weights_dtype = dtype_of(w for w in model.parameters() if w.requires_grad)
    if choices.frozen_dtype:
        effective.frozen_dtype = dtype_of(w for w in model.parameters() if not w.requires_grad)
    if choices.fast_layers:
        use_fast_layers(model, on_cpu=device.is_cpu)
        with choices.autocast(device):
            use_lean_output(model, in_chunks=choices.precision != "fp16")  # chunks are not scaled
    fix_shapes = getattr(model, "fix_shapes", None)  # detectors have one
    if choices.static_shapes and fix_shapes:
        fix_shapes()


def read_back(run: Run, before: Before) -> None:
    """Record what the user's code has changed and imported so far."""
    result = run.result
    switches = run.world.device.switches()
    result.effective.threads = switches["threads"]
    result.effective.tf32_matmul = switches["tf32_matmul"]
    result.effective.tf32_cudnn = switches["tf32_cudnn"]
    result.effective.tf32_overrides = switches["tf32_overrides"]
    result.effective.cudnn_autotune = switches["cudnn_autotune"]
    for name, value in switches.items():
        if value != before.switches[name]:
            result.overridden[name] = [str(before.switches[name]), str(value)]
    if file := run.config.model.file:
        found = import_hashes(file.path.parent, provenance.own_modules(before.modules))
        result.imports = found | result.imports  # a file may be edited while its old text runs


def warm_up(run: Run, setup: Setup, first_stop: int) -> Trainer:
    """Take real steps and then undo them, so that all real training is on the training clock.

    `first_stop` is the step after which training will first pause or end.
    """
    config = run.config
    world = run.world
    effective = run.result.effective
    task, model, choices, data, timer, warmup_steps, before = setup
    if choices.compile and not _may_compile(run):
        choices = replace(choices, compile=False)
        effective.compile_blocks = None
        effective.compile_failed = True
    # At a rate of 0 the optimiser changes no weight. Only a small model's are kept to be sure.
    kept = (
        dict(model.named_buffers())
        if is_deferred(config, task, choices)
        else changing(model, config.model)
    )
    initial = {name: local(each.detach()).to("cpu", copy=True) for name, each in kept.items()}
    graphs_before = compiled_graphs()
    steps = data.steps(0, warmup_steps)
    with explaining_failures():
        first_step = next(steps)
        parallel = parallelize(model, task, first_step[0].content, choices, world, timer)
        kind = GraphedTrainer if choices.cuda_graph and config.may_capture else Trainer
        trainer = kind(task, parallel, config.training, choices, world, timer)
        for step in chain([first_step], steps):
            trainer.step(step, lr=0)
        if choices.cuda_graph:
            why_not = (
                trainer.capture(data) if isinstance(trainer, GraphedTrainer) else CAPTURE_FAILED
            )
            effective.cuda_graph = not why_not
            effective.why_no_graph = why_not
        if data.training_workers:  # only now, or their queues would fill during the slow steps
            effective.timing = TIMING
            for step in data.lead_in(first_stop):
                trainer.step(step, lr=0)
                warmup_steps += 1
    if config.model.auto and not world.device.is_cpu:
        effective.timing = TIMING
    effective.warmup_steps = warmup_steps
    _undo_steps(trainer, initial)
    torch.manual_seed(config.training.seed + world.rank)
    effective.compile = compiled_graphs() > graphs_before
    effective.compiled_on_the_clock = 0
    if data.decoded:
        effective.data_in = data.decoded.move_to(config.recipe.get("data_in"))
        list(data.steps(0, 1))  # once through the path that training will take
    read_back(run, before)
    return trainer


def _may_compile(run: Run) -> bool:
    """If the user's own recipe asks for compilation, a lack of the tools is an error."""
    is_asked_for = bool(run.config.recipe.get("compile"))
    return run.config.may_compile and can_compile(run.world, insist=is_asked_for)


def _undo_steps(trainer: Trainer, initial: dict[str, torch.Tensor]) -> None:
    state = trainer.model.state_dict()
    for name in initial.keys() & state.keys():
        local(state[name]).copy_(initial[name])
    trainer.reset_optimizer()
