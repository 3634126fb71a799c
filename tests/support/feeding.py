"""The parts of a run, within the test's own process."""

from dataclasses import replace

import torch

from made_up import ONE_THREAD, RESNET
from timetrial.data.store.decoding import write_decoded
from timetrial.launch.resolve import run_config
from timetrial.measure import recipes
from timetrial.measure.device import Cpu, Cuda, Device
from timetrial.measure.input.pipeline import InputPipeline
from timetrial.measure.step import Trainer
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.world import World
from timetrial.study.recipe import Recipe
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload
from timetrial.tasks.base import load_task

CPU = World(Cpu(torch.device("cpu")))
GPU = World(Cuda(torch.device("cuda", 0)), cores=8)
META = World(Device(torch.device("meta")))  # its tensors have no values to read


def config_for(workload, recipe=None, store=None):
    names = {"workload_name": "w", "target_name": "t", "runs_dir": "runs", "recipe": "mine"}
    settings = {"workload": workload, "recipe_settings": recipe or Recipe(), "store": store}
    return run_config(Spec(target=ONE_THREAD, **names, **settings))


def training_for(**changes):
    return config_for(Workload(**RESNET | changes)).training


def model_for(workload, classes, shape, weights=None):
    config = replace(config_for(workload).model, classes=classes, shape=shape, weights=weights)
    return load_task(workload.task).build(config)


def pipeline_for(source, workload, size=None, recipe=None, world=CPU):
    source.prepare()
    config = config_for(workload.model_copy(update={"image_size": size}), recipe, source.store)
    if config.decoded:
        write_decoded(config.decoded)
    return InputPipeline(config, recipes.choose(config, world), world, PhaseTimer(world.device))


def trainer_for(workload, model, world=CPU, choices=None):
    task, training, timer = (
        load_task(workload.task),
        config_for(workload).training,
        PhaseTimer(world.device),
    )
    return Trainer(
        task, model.to(world.device.handle), training, choices or recipes.Choices(), world, timer
    )
