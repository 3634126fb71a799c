import copy
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import normalize

from feeding import CPU, LONG_JOB, feeder_for, steps_of
from made_up import RESNET, TINY_VIT, class_folders, scenes, source
from timetrial.data.store import Objects, Sample
from timetrial.measure import recipes
from timetrial.measure.loop import Trainer, learning_rate
from timetrial.measure.order import Batch, evaluation_orders, training_orders
from timetrial.measure.team import Team, is_busy, require_hardware
from timetrial.measure.trace import Trace
from timetrial.study.errors import InputError
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Target
from timetrial.study.workload import Workload
from timetrial.tasks import classification, load_task
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.views import View

IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def pictures():
    return source(class_folders("set", {"train": {"a": 10, "b": 11}, "val": {"a": 3}}), "labels")


@pytest.mark.parametrize("ranks", [2, 4])
def test_the_global_batches_do_not_depend_on_the_ranks(ranks):
    workload = Workload(**RESNET, batch_size=8)
    shares = [islice(training_orders(workload, 21, rank, ranks), 7) for rank in range(ranks)]
    for whole, *parts in zip(islice(training_orders(workload, 21, 0, 1), 7), *shares, strict=True):
        assert np.array_equal(whole.indices, np.concatenate([part.indices for part in parts]))
        assert np.array_equal(whole.draws, np.concatenate([part.draws for part in parts]))
        assert whole.checksum == sum(part.checksum for part in parts)


def test_an_epoch_shows_no_sample_twice_and_the_next_is_reshuffled():
    orders = islice(training_orders(Workload(**RESNET, batch_size=8), 21, 0, 1), 4)
    first, second = np.concatenate([order.indices for order in orders]).reshape(2, 16)
    assert len(set(first)) == len(set(second)) == 16
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("samples", "ranks"), [(21, 2), (1, 4), (33, 4)])
def test_evaluation_covers_each_sample_once(samples, ranks):
    orders = [o for rank in range(ranks) for o in evaluation_orders(samples, 2, rank, ranks)]
    assert sorted(index for order in orders for index in order.indices) == list(range(samples))


def test_the_learning_rate_rises_and_then_falls():
    rates = [learning_rate(Workload(**RESNET, lr=1), step, 20) for step in (0, 1, 2, 11, 19)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0.007596], abs=1e-6)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("recipe_name", ["stock", "tuned"])
def test_after_warm_up_the_loop_matches_a_plain_one(pictures, recipe_name, optimizer):
    workload = Workload(**TINY_VIT, optimizer=optimizer, weight_decay=0, clip_grad=1, lr=0.01)
    recipe = Recipe(base=recipe_name, precision="fp32")
    data = steps_of(feeder_for(pictures, workload, (16, 16), recipe), workload, 6)
    choices = recipes.choose(recipe, CPU, LONG_JOB)
    torch.manual_seed(0)
    model = classification.build(workload, Shape(2, (16, 16)))
    model.head = torch.nn.Sequential(torch.nn.BatchNorm1d(24), model.head)
    plain = copy.deepcopy(model)

    trainer, trace = Trainer(classification, workload, choices, CPU, model), Trace(6, CPU)
    trainer.warm_up(data[:3])
    trainer.train(data, trace, lambda: False)
    trace.read_stretch()

    expected, stepper = [], torch.optim.SGD(plain.parameters(), momentum=0.9)
    if optimizer == "adamw":
        stepper = torch.optim.AdamW(plain.parameters(), weight_decay=0)
    for step, (batch,) in enumerate(data):
        stepper.param_groups[0]["lr"] = learning_rate(workload, step, 6)
        logits = plain(normalize(batch.content["images"] / 255, *IMAGENET_STATISTICS))
        loss = torch.nn.functional.cross_entropy(logits, batch.content["labels"])
        stepper.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        stepper.step()
        expected.append(loss.item())
    assert trace.losses().first == pytest.approx(expected, abs=1e-3)
    assert model.head[0].num_batches_tracked == 6


@pytest.mark.parametrize("settings", [{}, {"task": "segmentation", "model": "unet"}])
def test_the_timed_loop_never_reads_from_the_device(settings):
    """A meta tensor has no values, so `.item()` or a tensor left on the host would raise."""
    workload, team = Workload(**RESNET | settings, clip_grad=1), Team(torch.device("meta"))
    task, trace = load_task(workload.task), Trace(2, team)
    sample = Sample(
        Image.new("RGB", (32, 32)), 0, Objects([], [], []), np.zeros((32, 32), np.int16)
    )
    content = task.collate([sample] * 2, [View((32, 32))] * 2, training=True)
    batch = Batch({key: value.to("meta") for key, value in content.items()}, [0, 1], 0)
    trainer = Trainer(
        task, workload, recipes.Choices(), team, task.build(workload, Shape(2, (32, 32)))
    )
    trainer.train([[batch], [batch, batch]], trace, lambda: False)
    assert trace.done == 2


def test_a_cpu_only_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(InputError, match=r"targets.gh200: torch .* is a CPU-only build"):
        require_hardware("gh200", Target(device="cuda"))


@pytest.mark.parametrize(
    ("percent", "used_gib", "busy"), [(0, 1, False), (90, 1, True), (0, 40, True)]
)
def test_a_busy_gpu_is_noticed(monkeypatch, percent, used_gib, busy):
    monkeypatch.setattr(torch.cuda, "utilization", lambda _: percent)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: ((80 - used_gib) << 30, 80 << 30))
    assert is_busy(torch.device("cuda")) == busy


@pytest.mark.parametrize("first_step", [1, 2, 5])
def test_orders_go_on_at_the_same_sample(first_step):
    workload = Workload(**RESNET, batch_size=8)
    unbroken = islice(training_orders(workload, 21, 1, 2), first_step, first_step + 4)
    resumed = islice(training_orders(workload, 21, 1, 2, first_step), 4)
    assert [order.draws.tolist() for order in resumed] == [o.draws.tolist() for o in unbroken]


@pytest.mark.parametrize(
    ("task_name", "model_name", "annotation"),
    [("segmentation", "unet", "masks"), ("detection", "detr", "boxes")],
)
def test_micro_batches_give_the_gradient_of_the_whole_batch(task_name, model_name, annotation):
    """The samples differ in their counts of boxes and pixels, so a mean of means would not."""
    workload = Workload(
        task=task_name, model=model_name, backbone="resnet18", dataset="x", batch_size=4
    )
    feeder, task = feeder_for(scenes(annotation), workload, (32, 32)), load_task(task_name)
    trainer = Trainer(
        task, workload, recipes.Choices(), CPU, task.build(workload, Shape(3, (32, 32)))
    )
    trainer.model.eval()  # no dropout, and fixed BatchNorm

    def loss_and_gradient(size):
        trainer.model.zero_grad()
        loss = trainer._backward(*steps_of(feeder, workload, 1, size))
        grads = [p.grad.ravel() for p in trainer.model.parameters() if p.grad is not None]
        return loss.item(), torch.cat(grads)

    (whole_loss, whole), (loss, accumulated) = loss_and_gradient(4), loss_and_gradient(1)
    assert loss == pytest.approx(whole_loss, rel=1e-5)
    assert (accumulated - whole).norm() < 1e-3 * whole.norm()
