"""The other kinds of run on a real GPU: resumed, forecast, profiled, and under CUDA graphs."""

import signal

import pytest

from made_up import RESNET, SLOW_STEPS, TINY_VIT
from running import in_each_rank, run, write_spec
from stopping import stop_after_a_checkpoint

pytestmark = pytest.mark.gpu

GPU = {"device": "cuda"}
BUSY = RESNET | {"model": "resnet50", "image_size": 224, "batch_size": 128, "steps": 200}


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
