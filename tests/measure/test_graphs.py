"""Graphed steps against eager ones, on a CPU that replays as a CUDA graph does."""

import signal
from pathlib import Path

import pytest
import torch

from examples import made_up_examples, source_for, tiny
from feeding import config_for
from made_up import ONE_THREAD, RESNET, TINY_VIT, class_folders, save, source
from replays import GraphingCpu
from running import in_each_rank, run
from timetrial.common.errors import InputError
from timetrial.data.store.decoding import write_decoded
from timetrial.launch.channel import Channel
from timetrial.measure import graphs, provenance
from timetrial.measure.loop import Loop
from timetrial.measure.pauses import STOP_SIGNALS
from timetrial.measure.run import Run
from timetrial.measure.timing import Stopwatch
from timetrial.measure.world import World
from timetrial.records.parts import Measurement, Quality
from timetrial.study.fields import validated
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload

GRAPHED = Recipe(cuda_graph=True, precision="fp32")
EAGER = Recipe(precision="fp32")
COUNTS_ITS_CALLS = """
import torch
class Net(torch.nn.Linear):
    calls = 0
    def forward(self, images):
        self.calls += 1
        return super().forward(images.flatten(1)) * 2.0 ** (self.calls % 2 * 3)
def build(classes):
    return Net(3 * 16 * 16, classes)
"""


@pytest.fixture(autouse=True)
def own_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def pictures():
    return source(class_folders("set", {"train": {"a": 20, "b": 21}, "val": {"a": 3}}), "labels")


def trained(settings, data, recipe):
    """The loop after training, and its result."""
    workload = validated(Workload, settings)
    data.prepare()
    if (config := config_for(workload, recipe, data.store)).decoded:
        write_decoded(config.decoded)
    world = World(GraphingCpu(torch.device("cpu")))
    result = Measurement(provenance.hardware(world), Quality("top1"))
    loop = Loop(Run(config, world, Channel(Path()), Stopwatch(world), result), workload.steps)
    loop.train(workload.steps)
    loop.end_training()
    return loop, result


def examples_of(task, **changes):
    settings = tiny(task) | {"lr": 0.01, "batch_size": 4} | changes
    return settings, source_for(settings, made_up_examples(task))


@pytest.mark.parametrize(
    "settings",
    [
        TINY_VIT | {"clip_grad": 0.5, "micro_batch": 4},
        RESNET | {"model": "resnet10t", "image_size": 32, "optimizer": "sgd", "lr": 0.001},
    ],
    ids=["adamw", "sgd"],
)
def test_replays_follow_the_batches_and_the_schedule(settings):
    settings |= {"steps": 8, "batch_size": 8}
    data = pictures()
    loop, graphed = trained(settings, data, GRAPHED)
    eager_loop, eager = trained(settings, data, EAGER)
    assert (graphed.effective.cuda_graph, len(loop.trainer.graphs)) == (True, 1)
    assert graphed.losses.first == pytest.approx(eager.losses.first, abs=1e-3)
    states = [each.trainer.model.state_dict() for each in (loop, eager_loop)]
    torch.testing.assert_close(*states, atol=2e-3, rtol=1e-2)
    (phases,) = graphed.phases
    assert min(phases["forward"], phases["backward"], phases["optimizer"]) > 0
    assert sum(phases.values()) == pytest.approx(loop.history.device_seconds, rel=0.05)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("causal-lm", {"lora": {"rank": 2}, "micro_batch": 2}),
        ("text-classification", {}),
        ("seq2seq", {}),
    ],
)
def test_each_length_of_text_has_its_graph(task, changes):
    settings, data = examples_of(task, **changes)
    loop, graphed = trained(settings, data, GRAPHED)
    shapes = {graphs.shape_of(step) for step in loop.data.steps(0, settings["steps"])}
    assert len(shapes) > 1 and set(loop.trainer.graphs) == shapes
    eager = trained(settings, data, EAGER)[1]
    assert graphed.losses.first == pytest.approx(eager.losses.first, abs=1e-3)
    assert (graphed.amount.real, graphed.effective.few_lengths) == (eager.amount.real, True)


def test_a_shape_without_a_graph_trains_eagerly_between_replays(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 1)
    settings, data = examples_of("causal-lm")
    loop, graphed = trained(settings, data, GRAPHED)
    assert len(loop.trainer.graphs) == 1
    eager = trained(settings, data, EAGER)[1]
    assert graphed.losses.first == pytest.approx(eager.losses.first, abs=1e-3)


def test_a_replay_that_differs_from_an_eager_step_is_not_used():
    save("net.py", COUNTS_ITS_CALLS)
    settings = TINY_VIT | {"model": f"{Path('net.py').absolute()}:build", "model_args": {}}
    loop, result = trained(settings, pictures(), GRAPHED)
    assert (result.effective.cuda_graph, loop.trainer.graphs) == (False, {})
    assert result.effective.why_no_graph == "a replay did not give the result of an eager step"


def test_a_frozen_learning_rate_would_be_noticed(monkeypatch):
    def as_a_float(trainer, lr):
        for group in trainer.optimizer.param_groups:
            group["lr"] = lr

    def captured_at_zero(trainer, *words, real=graphs.GraphedTrainer._captured):
        trainer.set_rate(0)
        return real(trainer, *words)

    monkeypatch.setattr(graphs.GraphedTrainer, "set_rate", as_a_float)
    monkeypatch.setattr(graphs.GraphedTrainer, "_captured", captured_at_zero)
    assert trained(TINY_VIT, pictures(), GRAPHED)[1].effective.cuda_graph is False


def test_a_step_that_nearly_fills_the_gpu_is_not_captured(monkeypatch):
    peaks = iter([10, 50])
    monkeypatch.setattr(GraphingCpu, "peak_bytes", lambda *_, **__: next(peaks, 50) * 10**9)
    monkeypatch.setattr(GraphingCpu, "free_bytes", lambda _: 70 * 10**9)
    result = trained(TINY_VIT, pictures(), GRAPHED)[1]
    assert result.effective.why_no_graph == "the GPU has too little memory to spare"


@pytest.mark.slow
def test_a_run_whose_capture_fails_starts_again_and_says_so():
    fails = """
from timetrial.measure.device import Cpu
from contextlib import nullcontext
def capture(work):
    planted()
    raise RuntimeError("operation not permitted when stream is capturing")
Cpu.has_graphs, Cpu.capturing = True, lambda _: nullcontext(capture)
"""
    recipe = {"recipe": "mine", "recipe_settings": {"cuda_graph": True}}
    record = run(TINY_VIT, ONE_THREAD, env=in_each_rank(fails), **recipe)
    assert (record.status, record.effective.cuda_graph) == ("ok", False)
    assert record.effective.why_no_graph == "its step could not be captured"


@pytest.mark.parametrize("clash", [{"precision": "fp16"}, {"compile": "reduce-overhead"}])
def test_a_recipe_that_no_graph_can_follow_is_refused(clash):
    with pytest.raises(InputError, match=f"'cuda_graph' does not work with `{min(clash)}"):
        validated(Recipe, {"cuda_graph": True} | clash)
