import copy
import shutil
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from made_up import RESNET, TINY_VIT, class_folders, source
from timetrial.data.store import Objects, Sample
from timetrial.measure import batches, recipes
from timetrial.measure.batches import Batch, Feeder, require_shared_memory
from timetrial.measure.loop import Trainer, learning_rate
from timetrial.measure.order import evaluation_orders, training_orders
from timetrial.measure.team import Team, is_busy, require_hardware
from timetrial.measure.trace import Trace
from timetrial.study.errors import InputError
from timetrial.study.settings import Target, Workload
from timetrial.tasks import classification, load_task
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.views import View, normalised

CPU = Team(torch.device("cpu"))


@pytest.fixture
def store():
    found = source(class_folders("set", {"train": {"a": 10, "b": 11}, "val": {"a": 3}}), "labels")
    found.prepare()
    return found.store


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
    workload = Workload(**RESNET, batch_size=4)
    orders = [o for rank in range(ranks) for o in evaluation_orders(workload, samples, rank, ranks)]
    assert sorted(index for order in orders for index in order.indices) == list(range(samples))


def test_the_learning_rate_rises_and_then_falls():
    rates = [learning_rate(Workload(**RESNET, lr=1), step, 20) for step in (0, 1, 2, 11, 19)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0.007596], abs=1e-6)


def test_loader_workers_change_no_pixel(store, monkeypatch):
    workload = Workload(**TINY_VIT, crop=0.3)

    def load(workers):
        monkeypatch.setattr(batches, "loader_workers", lambda _: workers)
        feeder = Feeder(store, workload, (16, 16), CPU, channels_last=True)
        phases = (
            islice(training_orders(workload, 21, 0, 1), 5),
            evaluation_orders(workload, 3, 0, 1),
        )
        return torch.cat([b.content["images"] for orders in phases for b in feeder.batches(orders)])

    assert len(load(0)) == 5 * 8 + 3
    assert torch.equal(load(0), load(2))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("recipe_name", ["stock", "tuned"])
def test_after_warm_up_the_loop_matches_a_plain_one(store, recipe_name, optimizer):
    workload = Workload(**TINY_VIT, optimizer=optimizer, weight_decay=0, clip_grad=1, lr=0.01)
    recipe = recipes.choose(recipe_name, "cpu", 0, workload.task)
    feeder = Feeder(store, workload, (16, 16), CPU, channels_last=recipe.channels_last)
    data = list(feeder.batches(islice(training_orders(workload, 21, 0, 1), 6)))
    torch.manual_seed(0)
    model = classification.build(workload, Shape(2, (16, 16)))
    model.head = torch.nn.Sequential(torch.nn.BatchNorm1d(24), model.head)
    plain = copy.deepcopy(model)

    trainer, trace = Trainer(classification, workload, recipe, CPU, model), Trace(6, CPU)
    trainer.warm_up(data[:3])
    trainer.train(data, trace, lambda: False)
    trace.read_stretch()

    expected, stepper = [], torch.optim.SGD(plain.parameters(), momentum=0.9)
    if optimizer == "adamw":
        stepper = torch.optim.AdamW(plain.parameters(), weight_decay=0)
    for step, batch in enumerate(data):
        stepper.param_groups[0]["lr"] = learning_rate(workload, step, 6)
        logits = plain(normalised(batch.content["images"]))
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
        task, workload, recipes.Recipe(), team, task.build(workload, Shape(2, (32, 32)))
    )
    trainer.train([batch] * 2, trace, lambda: False)
    assert trace.done == 2


def test_tuned_uses_what_the_gpu_has():
    assert recipes.choose("tuned", "cuda", 8, "classification").precision == "bf16"
    assert recipes.choose("tuned", "cuda", 7, "classification").precision == "fp16"
    assert recipes.choose("tuned", "cuda", 9, "segmentation").cudnn_autotune
    assert not recipes.choose("tuned", "cuda", 9, "detection").cudnn_autotune
    assert recipes.choose("stock", "cuda", 9, "detection").precision == "fp32"


@pytest.mark.parametrize(
    ("name", "environment", "in_effect"),
    [
        ("tuned", {}, [True, True]),
        ("tuned", {"NVIDIA_TF32_OVERRIDE": "0"}, [False, False]),
        ("stock", {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, [True, True]),
        ("stock", {}, [False, True]),
    ],
)
def test_the_tf32_in_effect_is_recorded(monkeypatch, name, environment, in_effect):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    for variable in recipes.TF32_OVERRIDES:
        monkeypatch.setenv(variable, environment.get(variable, ""))
    flags = recipes.apply_flags(recipes.choose(name, "cuda", 9, "detection"), torch.device("cuda"))
    assert [flags["tf32_matmul"], flags["tf32_cudnn"]] == in_effect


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


def test_a_small_dev_shm_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    require_shared_memory(0, 256, (224, 224), Path())
    with pytest.raises(InputError, match=r"has 67 MB free.*--shm-size"):
        require_shared_memory(8, 256, (224, 224), Path())
