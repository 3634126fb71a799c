"""One rank's view of a run, and the two steps before its training: start-up and warm-up."""

import os
import sys
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from timetrial.launch.channel import Channel
from timetrial.launch.config import RunConfig
from timetrial.measure import provenance, recipes
from timetrial.measure.compiling import can_compile, compiled_graphs, explaining_failures
from timetrial.measure.distributed import parallelize
from timetrial.measure.input.pipeline import InputPipeline
from timetrial.measure.layers import use_fast_layers
from timetrial.measure.probes.untrained import untrained_output
from timetrial.measure.sharding import checkpoint_activations, local, shard
from timetrial.measure.step import Trainer
from timetrial.measure.timing import PhaseTimer, Stopwatch
from timetrial.measure.world import World, join_world
from timetrial.records.environment import speed_variables
from timetrial.records.imports import import_hashes
from timetrial.records.parts import Clocks, Effective, Measurement, Quality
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
        world = join_world(config := channel.config())
        result = Measurement(provenance.hardware(world), Quality(config.info.metric))
        return cls(config, world, channel, Stopwatch(world, config.launched), result)

    def report(self, state: str, step: int = 0, steps: int = 0) -> None:
        if self.world.rank == 0:
            self.channel.send_progress(state, step, steps)

    def send_result(self) -> None:
        """Send the measurement as it stands. The launcher makes a record of the last one."""
        result = self.result
        result.clocks = Clocks(**{name: round(s, 6) for name, s in self.stopwatch.seconds.items()})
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
    config, world, training = run.config, run.world, run.config.training
    task, choices = load_task(config.task), recipes.choose(config, world)
    timer = PhaseTimer(world.device)
    data = InputPipeline(config, choices, world, timer)
    # Each loader worker makes a batch during warm-up, since it may still have imports to do.
    warmup_steps = max(world.device.warmup_steps, data.training_workers)
    effective = run.result.effective = Effective(
        device=config.needs.device,
        processes=world.size,
        global_batch=training.batch_size,
        micro_batch=training.micro_batch,
        steps=training.steps,
        seed=training.seed,
        warmup_steps=warmup_steps,
        input="decoded" if config.decoded else data.source.kind,
        decoded_size=config.decoded.size if config.decoded else None,
        **config.info.modality.size_setting(config.model.shape),
        **recipes.apply(choices, world.device),
    )
    before = Before(world.device.switches(), set(sys.modules))
    if threads := config.recipe.get("threads"):
        torch.set_num_threads(threads)
    torch.manual_seed(training.seed)  # and built on the CPU, so every device gets the same weights
    model = task.build(config.model)
    read_back(run, before)
    effective.parameters = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)
    if auto := config.model.auto:
        effective.trainable_parameters, effective.model_revision = trainable, auto.revision
    effective.family = provenance.family(model, config.info.modality.has_pixels)
    with run.stopwatch.paused():
        if world.rank == 0:  # DDP gives the others its weights
            run.result.probes.untrained_output = untrained_output(task, model, data.source)
        if choices.channels_last and not takes_channels_last(task, model, config.model.shape):
            data.choices = choices = replace(choices, channels_last=False)
            effective.channels_last = False
    if choices.activation_checkpointing:
        effective.activation_checkpointing = checkpoint_activations(model) or None
    if choices.shard:
        shard(model.train(), world)
    else:
        layout = torch.channels_last if choices.channels_last else torch.preserve_format
        model.to(world.device.handle, memory_format=layout).train()  # type: ignore[call-overload]
    if choices.fast_layers:
        use_fast_layers(model, on_cpu=world.device.is_cpu)
    if choices.static_shapes:
        getattr(model, "fix_shapes", lambda: None)()
    compiled_graphs()  # imports torch's compiler now, as the optimiser would do in warm-up
    return Setup(task, model, choices, data, timer, warmup_steps, before)


def read_back(run: Run, before: Before) -> None:
    """Record what the user's code has changed and imported so far."""
    result, device = run.result, run.world.device
    vars(result.effective).update(device.flags())
    for name, value in device.switches().items():
        if value != before.switches[name]:
            result.overridden[name] = [str(before.switches[name]), str(value)]
    if file := run.config.model.file:
        found = import_hashes(file.path.parent, provenance.own_modules(before.modules))
        result.imports = found | result.imports  # a file may be edited while its old text runs


def warm_up(run: Run, setup: Setup) -> Trainer:
    """Take real steps and then undo them, so that all real training is on the training clock."""
    config, world, effective = run.config, run.world, run.result.effective
    task, model, choices, data, timer, warmup_steps, before = setup
    insist = bool(config.recipe.get("compile"))
    if choices.compile and not (config.may_compile and can_compile(world, insist=insist)):
        choices, effective.compile_failed = replace(choices, compile=False), True
    initial = {name: local(each).to("cpu", copy=True) for name, each in model.state_dict().items()}
    graphs, steps = compiled_graphs(), data.steps(0, warmup_steps)
    with explaining_failures():
        first = next(steps)
        parallel = parallelize(model, task, first[0].content, choices, world, timer)
        trainer = Trainer(task, parallel, config.training, choices, world, timer)
        for step in chain([first], steps):
            trainer.step(step, lr=0)
    for name, value in model.state_dict().items():
        local(value).copy_(initial[name])
    for state in trainer.optimizer.state.values():
        for value in filter(torch.is_tensor, state.values()):
            value.zero_()  # for AdamW and SGD, the same as new, but already allocated
    torch.manual_seed(config.training.seed + world.rank)
    effective.compile, effective.compiled_on_the_clock = compiled_graphs() > graphs, 0
    if data.decoded:
        effective.data_in = data.decoded.move_to(config.recipe.get("data_in"))
        list(data.steps(0, 1))  # once through the path that training will take
    read_back(run, before)
    return trainer
