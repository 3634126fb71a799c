"""One step, and the loop around it."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torchvision.transforms.functional import normalize

from feeding import CPU, META, config_for, model_for, pipeline_for, trainer_for, training_for
from made_up import RESNET, TINY_VIT, class_folders, save, scenes, source
from texts import BERT, GPT, corpus
from timetrial.data.source import Source
from timetrial.data.store.decoding import write_decoded
from timetrial.launch.channel import Channel
from timetrial.measure import provenance
from timetrial.measure.device import Device
from timetrial.measure.loop import Loop
from timetrial.measure.pauses import STOP_SIGNALS
from timetrial.measure.run import Run
from timetrial.measure.step import learning_rate
from timetrial.measure.timing import Stopwatch
from timetrial.records.parts import Measurement, Quality
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Dataset
from timetrial.study.workload import Workload

IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def pictures():
    return source(class_folders("set", {"train": {"a": 10, "b": 11}, "val": {"a": 3}}), "labels")


def test_the_learning_rate_rises_and_then_falls():
    rates = [learning_rate(training_for(lr=1, steps=20), step) for step in (0, 1, 2, 11, 19)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0.007596], abs=1e-6)


WITH_BATCH_NORM = """
import timm, torch
def build(classes):
    model = timm.create_model("test_vit", num_classes=classes, img_size=16, patch_size=8)
    model.head = torch.nn.Sequential(torch.nn.BatchNorm1d(64), model.head)
    return model
"""


def loop_for(source, workload, recipe, world=CPU):
    source.prepare()
    if (config := config_for(workload, recipe, source.store)).decoded:
        write_decoded(config.decoded)
    result = Measurement(provenance.hardware(world), Quality("top1"))
    return Loop(Run(config, world, Channel(Path()), Stopwatch(world), result), workload.steps)


@pytest.fixture
def own_signal_handlers():
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("own_signal_handlers")
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("recipe_name", ["stock", "tuned"])
def test_after_warm_up_the_loop_matches_a_plain_one(pictures, recipe_name, optimizer):
    own = {
        "model": f"{save('net.py', WITH_BATCH_NORM).absolute()}:build",
        "model_args": {},
        "steps": 6,
    }
    workload = Workload(**TINY_VIT | own, optimizer=optimizer, weight_decay=0, clip_grad=1, lr=0.01)
    loop = loop_for(
        pictures, workload, Recipe(base=recipe_name, precision="fp32", keep_memory=False)
    )
    loop.train(6)

    torch.manual_seed(0)
    plain = model_for(workload, 2, (16, 16))
    expected, stepper = [], torch.optim.SGD(plain.parameters(), momentum=0.9)
    if optimizer == "adamw":
        stepper = torch.optim.AdamW(plain.parameters(), weight_decay=0)
    for step, (batch,) in enumerate(loop.data.steps(0, 6)):
        stepper.param_groups[0]["lr"] = learning_rate(loop.trainer.training, step)
        logits = plain(normalize(batch.content["images"] / 255, *IMAGENET_STATISTICS))
        loss = torch.nn.functional.cross_entropy(logits, batch.content["labels"])
        stepper.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        stepper.step()
        expected.append(loss.item())
    assert loop.history.losses().first == pytest.approx(expected, abs=1e-3)
    assert loop.trainer.model.model.head[0].num_batches_tracked == 6


@pytest.mark.usefixtures("own_signal_handlers")
@pytest.mark.parametrize("task", ["classification", "segmentation", "causal-lm", "masked-lm"])
def test_the_timed_loop_never_reads_from_the_device(monkeypatch, pictures, task):
    """A meta tensor has no values, so `.item()` or a tensor left on the host would raise."""
    if task.endswith("lm"):
        workload = Workload(**(GPT if task == "causal-lm" else BERT), micro_batch=4, clip_grad=1)
        data = Source.of(workload, Dataset(path=corpus()), Path("data"))
    else:
        settings = {"task": task, "model": "unet"} if task == "segmentation" else {}
        workload = Workload(**RESNET | settings, batch_size=4, micro_batch=2, clip_grad=1, steps=2)
        data = scenes("masks") if settings else pictures
    monkeypatch.setattr(Device, "synchronize", lambda _: None)
    monkeypatch.setattr(torch.nn.Module, "state_dict", lambda _: {})  # to undo the warm-up
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
    (loop := loop_for(data, workload, Recipe(base="stock"), META)).train(2)
    assert loop.step == 2
    assert {parameter.device.type for parameter in loop.trainer.model.parameters()} == {"meta"}


@pytest.mark.parametrize(
    ("task_name", "model_name", "annotation"),
    [("segmentation", "unet", "masks"), ("detection", "detr", "boxes")],
)
def test_micro_batches_give_the_gradient_of_the_whole_batch(task_name, model_name, annotation):
    """The samples differ in their counts of boxes and pixels, so a mean of means would not."""
    workload = Workload(
        task=task_name, model=model_name, backbone="resnet18", dataset="x", batch_size=4
    )
    pipeline = pipeline_for(scenes(annotation), workload, (32, 32))
    trainer = trainer_for(workload, model_for(workload, 3, (32, 32)))
    trainer.model.eval()  # no dropout, and fixed BatchNorm

    def loss_and_gradient(size):
        trainer.model.zero_grad()
        pipeline.training = replace(pipeline.training, micro_batch=size)
        loss = trainer.backward(*pipeline.steps(0, 1))
        grads = [p.grad.ravel() for p in trainer.model.parameters() if p.grad is not None]
        return loss.item(), torch.cat(grads)

    (whole_loss, whole), (loss, accumulated) = loss_and_gradient(4), loss_and_gradient(1)
    assert loss == pytest.approx(whole_loss, rel=1e-5)
    assert (accumulated - whole).norm() < 1e-3 * whole.norm()
