"""The other kinds of run on a real GPU: resumed, forecast, profiled, and under CUDA graphs."""

import signal
from pathlib import Path

import pytest

from examples import KINDS, made_up_examples, tiny
from made_up import RESNET, SLOW_STEPS, TINY_VIT, save
from running import in_each_rank, run, write_spec
from stopping import stop_after_a_checkpoint
from texts import BERT, GPT, corpus

pytestmark = pytest.mark.gpu

GPU = {"device": "cuda"}
BUSY = RESNET | {"model": "resnet50", "image_size": 224, "batch_size": 128, "steps": 200}
READS_THE_DEVICE = """
import torch
class Net(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1) / images.abs().max().item())
def build(classes):
    return Net(3 * 16 * 16, classes)
"""


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_resumed_gpu_run_gives_the_losses_of_an_unbroken_one(precision):
    work = TINY_VIT | {"steps": 200}
    recipe = {"recipe": "mine", "recipe_settings": {"precision": precision}}
    unbroken = run(work, GPU, runs_dir="unbroken/runs", **recipe)
    spec = write_spec(work, GPU, checkpoint_minutes=1 / 60, **recipe)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    resumed = run(work, GPU, env=in_each_rank(SLOW_STEPS), **recipe)
    assert (resumed.resumes, resumed.hashes) == (1, unbroken.hashes)
    assert resumed.losses.curve_losses == pytest.approx(unbroken.losses.curve_losses, abs=0.02)


def test_a_gpus_forecast_and_profile_agree_with_its_whole_run():
    whole = run(BUSY, GPU)
    forecast = run(BUSY, GPU, purpose={"forecast": 0.25})
    assert forecast.samples_per_second == pytest.approx(whole.samples_per_second, rel=0.1)
    profile = run(BUSY, GPU, purpose={"explain": True}).profile
    assert 0.7 < profile.device_seconds / (whole.clocks.train / BUSY["steps"]) < 1.05
    assert any("conv" in each.name for each in profile.operators[:5])


def test_cuda_graphs_give_the_losses_of_eager_steps():
    graphs = {"compile": "reduce-overhead"}
    record = run(TINY_VIT, GPU, probes=True, recipe="graphs", recipe_settings=graphs)
    eager = run(TINY_VIT, GPU, probes=True)
    assert (record.effective.compile, record.effective.compiled_on_the_clock) == (True, 0)
    assert record.losses.first == pytest.approx(eager.losses.first, abs=0.05)
    assert record.quality.value == pytest.approx(eager.quality.value, abs=0.05)
    assert record.probes.forward_flops_per_sample == eager.probes.forward_flops_per_sample


def with_data(task):
    if task in KINDS:
        lora = {"lora": {"rank": 2}, "micro_batch": 4} if task == "causal-lm" else {}
        return tiny(task) | {"lr": 0.003} | lora, {"dataset": {"path": made_up_examples(task)}}
    if task == "gpt2":  # its batch has several chunks, and its dropout is on
        sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 300}
        return GPT | {"batch_size": 64, "model_args": sizes}, {"dataset": {"path": corpus()}}
    if task == "bert":
        return BERT, {"dataset": {"path": corpus()}}
    images = {"image_size": 64, "batch_size": 16, "steps": 12, "optimizer": "sgd", "lr": 0.001}
    if task == "swin":
        return RESNET | images | {"model": "swin_tiny_patch4_window7_224", "image_size": 224}, {}
    return images | {"task": "segmentation", "model": task, "dataset": "digit-masks"}, {}


@pytest.mark.parametrize(
    "task",
    ["unet", "swin", "gpt2", "bert", "causal-lm", "text-classification", "seq2seq"],
)
def test_a_graphed_step_gives_the_losses_and_the_memory_of_an_eager_one(task):
    work, data = with_data(task)
    graphed, eager = (
        run(work | {"clip_grad": 1}, GPU, probes=on, recipe="mine", recipe_settings=keys, **data)
        for on in (True, False)
        for keys in [{"cuda_graph": on, "cudnn_autotune": False}]
    )
    assert (graphed.effective.cuda_graph, graphed.effective.why_no_graph) == (True, None)
    assert graphed.losses.first == pytest.approx(eager.losses.first, rel=0.02)
    assert graphed.quality.error is None and graphed.probes.backward_flops_per_sample
    workspaces = 2**27  # cuBLAS has some for each stream
    peaks = [each.usage.peak_device_bytes for each in (graphed, eager)]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.1, abs=workspaces)
    assert graphed.usage.busy_by_kernels and eager.usage.busy_by_kernels
    (phases,) = graphed.phases
    assert sum(phases.values()) == pytest.approx(graphed.clocks.train_by_events, rel=0.02)


def test_a_step_that_reads_the_gpu_is_not_graphed_and_says_so():
    save("net.py", READS_THE_DEVICE)
    work = TINY_VIT | {"model": f"{Path('net.py').absolute()}:build", "model_args": {}}
    record = run(work, GPU, recipe="mine", recipe_settings={"cuda_graph": True})
    assert (record.status, record.effective.cuda_graph) == ("ok", False)


def test_compiled_blocks_are_graphed_and_a_second_repeat_compiles_nothing():
    recipe = {"recipe": "mine", "recipe_settings": {"compile": True, "cuda_graph": True}}
    cold, warm = (run(TINY_VIT, GPU, repeat=repeat, **recipe) for repeat in (1, 2))
    assert (cold.effective.cuda_graph, cold.effective.compile_blocks) == (True, True)
    assert (cold.effective.compile_cache, warm.effective.compile_cache) == ("cold", "warm")
    assert warm.losses.first == pytest.approx(cold.losses.first, abs=0.02)


@pytest.mark.parametrize(("batch", "low", "high"), [(4, 0, 0.7), (256, 0.9, 1)])
def test_the_busy_share_agrees_with_nvml(batch, low, high):
    keys = {"cuda_graph": False, "cudnn_autotune": False}
    work = BUSY | {"batch_size": batch, "steps": 60 if batch > 4 else 150}
    record = run(work, GPU, recipe="mine", recipe_settings=keys)
    assert low < record.device_busy <= high
    assert record.device_busy == pytest.approx(record.usage.busy_by_nvml, abs=0.15)
