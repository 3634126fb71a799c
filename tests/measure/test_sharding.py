"""FSDP2 on two CPU processes, and activation checkpointing."""

import signal

import pytest
import torch

from feeding import model_for
from made_up import FP32, ONE_THREAD, RESNET, TINY_VIT, TWO_PROCESSES, class_folders
from running import needs_two_cores, run, write_spec
from stopping import stop_after_a_checkpoint
from texts import corpus, saved_model
from timetrial.measure.sharding import blocks_of, checkpoint_activations
from timetrial.study.workload import Workload

SHARDED = {"precision": "fp32", "shard": True, "activation_checkpointing": True}
RECIPE = {"recipe": "sharded", "recipe_settings": SHARDED}


@pytest.mark.parametrize(("settings", "blocks"), [(RESNET, 8), (TINY_VIT, 2)])
def test_checkpointing_keeps_fewer_activations_and_gives_the_same_gradients(settings, blocks):
    model, images = model_for(Workload(**settings), 10, (64, 64)), torch.randn(8, 3, 64, 64)
    assert len(list(blocks_of(model))) == blocks

    def kept_and_gradients():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: kept.append(t.nbytes) or t, lambda t: t
        ):
            loss = model(images).sum()
        return sum(kept), torch.autograd.grad(loss, list(model.parameters()))

    before, plain = kept_and_gradients()
    assert checkpoint_activations(model)
    after, recomputed = kept_and_gradients()
    assert after < before / 2
    torch.testing.assert_close(recomputed, plain)


@pytest.mark.slow
@needs_two_cores
def test_one_process_ddp_and_fsdp2_give_the_same_losses_also_across_a_resume():
    workload = saved_model("llama")[0] | {"steps": 50, "clip_grad": 0.5, "micro_batch": 2}
    data = {"dataset": {"path": corpus()}}
    one = run(workload, ONE_THREAD, runs_dir="one/runs", **FP32, **data)
    ddp = run(workload, TWO_PROCESSES, runs_dir="ddp/runs", **FP32, **data)
    spec = write_spec(workload, TWO_PROCESSES, checkpoint_minutes=0.3 / 60, **RECIPE, **data)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    sharded = run(workload, TWO_PROCESSES, probes=True, **RECIPE, **data)
    assert (sharded.resumes, sharded.effective.shard, sharded.phases) == (1, True, [])
    assert sharded.probes.forward_flops_per_sample
    for other in (ddp, sharded):
        assert other.losses.first == pytest.approx(one.losses.first, abs=1e-4)
        assert other.quality.value == pytest.approx(one.quality.value, rel=1e-4)
        assert other.hashes == one.hashes


@pytest.mark.slow
@needs_two_cores
def test_a_sharded_vision_model_scores_every_sample_once_with_uneven_shares():
    workload = TINY_VIT | {"steps": 6}
    data = {
        "dataset": {
            "path": class_folders("pets", {"train": {"a": 8, "b": 8}, "val": {"a": 5, "b": 4}})
        }
    }
    one = run(workload, ONE_THREAD, runs_dir="one/runs", **FP32, **data)
    sharded = run(workload, TWO_PROCESSES, **RECIPE, **data)
    assert sharded.losses.first == pytest.approx(one.losses.first, abs=1e-4)
    assert sharded.quality == one.quality
    assert sharded.quality.samples == 9
