"""A run's input, within the test's own process."""

from itertools import islice

import torch

from timetrial.measure import recipes
from timetrial.measure.batches import Feeder
from timetrial.measure.decoding import decoded_for
from timetrial.measure.laps import Laps
from timetrial.measure.order import training_orders
from timetrial.measure.team import Team
from timetrial.study.recipe import Recipe

CPU = Team(torch.device("cpu"))
LONG_JOB = recipes.Job(steps=5000, batch_pixels=256 * 224 * 224)


def feeder_for(source, workload, size, recipe=None, team=CPU):
    source.prepare()
    recipe, workload = recipe or Recipe(), workload.model_copy(update={"image_size": size})
    if decoded := decoded_for(workload, recipe, source.store):
        decoded.write()
    choices = recipes.choose(recipe, team, LONG_JOB)
    return Feeder(source.store, decoded, workload, size, choices, team, Laps())


def steps_of(feeder, workload, count, micro_batch=None):
    orders = islice(training_orders(workload, len(feeder.splits["train"]), 0, 1), count)
    size = micro_batch or workload.batch_size
    return [list(feeder.for_training(order.in_parts(size))) for order in orders]
