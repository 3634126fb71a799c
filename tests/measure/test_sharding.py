"""FSDP2 on two CPU processes, and activation checkpointing."""

import signal
from pathlib import Path

import pytest
import torch

from examples import made_up_examples, tiny, tiny_whisper
from feeding import model_for
from made_up import FP32, ONE_THREAD, RESNET, TINY_VIT, TWO_PROCESSES, class_folders
from running import in_each_rank, needs_two_cores, run, write_spec
from stopping import checkpoints, stop_after_a_checkpoint
from texts import corpus, saved_model
from timetrial.measure.deferred import DeferredWeights
from timetrial.measure.sharding import blocks_of, checkpoint_activations
from timetrial.study.workload import Workload

SHARDED = {"precision": "fp32", "shard": True, "activation_checkpointing": True}
RECIPE = {"recipe": "sharded", "recipe_settings": SHARDED}
DEFERRED = {"hidden_size": 128, "intermediate_size": 128}  # smaller weights are made at once


def recipe(**keys):
    return {"recipe": "mine", "recipe_settings": keys}


@pytest.mark.parametrize("changes", [{}, {"pretrained": False}, {"lora": {"rank": 2}}])
@pytest.mark.parametrize("kind", ["llama", "roberta"])
def test_a_deferred_build_gives_the_weights_and_the_random_state_of_a_plain_one(kind, changes):
    settings, saved = saved_model(kind, **DEFERRED)
    saved.bfloat16().save_pretrained(settings["model"], max_shard_size="20KB")
    workload = Workload(**settings | changes)

    def built():
        torch.manual_seed(0)
        return model_for(workload, 300, (22,)), torch.rand(1)

    plain, drawn = built()
    with DeferredWeights() as deferred:
        model, drawn_later = built()
    assert drawn == drawn_later
    values = [deferred.value(weight.data) for weight in model.parameters()]
    torch.testing.assert_close(values, list(plain.parameters()), atol=0, rtol=0)
    assert any(
        a.data_ptr() != b.data_ptr() for a, b in zip(values, model.parameters(), strict=True)
    )


@pytest.mark.slow
def test_types_and_attention_are_read_back_and_lora_saves_no_frozen_weight():
    workload = saved_model("llama")[0] | {"steps": 40}
    data = {"dataset": {"path": corpus()}}
    half = run(
        workload,
        ONE_THREAD,
        runs_dir="a/runs",
        probes=True,
        **recipe(weights_dtype="bf16", attention="eager"),
        **data,
    )
    assert (half.effective.weights_dtype, half.effective.attention) == ("bf16", "eager")
    assert half.probes.predicted_host_bytes
    workload |= {"lora": {"rank": 2}}
    spec = write_spec(
        workload, ONE_THREAD, checkpoint_minutes=0.2 / 60, **recipe(precision="bf16"), **data
    )
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    (saved,) = checkpoints()
    assert all("lora" in name for name in torch.load(saved)["model"])
    lora = run(workload, ONE_THREAD, **recipe(precision="bf16"), **data)
    assert (lora.resumes, lora.effective.frozen_dtype) == (1, "bf16")


@pytest.mark.slow
def test_the_checkpoint_before_a_long_runs_evaluation_is_on_no_clock():
    slow_disk = """
from timetrial.measure import checkpoint, loop
loop.SECONDS_WORTH_SAVING = 0
wrap(checkpoint, "_write", lambda real, *more: time.sleep(2) or real(*more))
"""
    record = run(TINY_VIT, ONE_THREAD, env=in_each_rank(slow_disk))
    clocks = record.clocks
    assert (record.checkpoints, clocks.checkpoint < 2) == (1, True)
    assert clocks.total - clocks.startup - clocks.warmup - clocks.train - clocks.evaluation < 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "keys",
    [{"offload": True}, {"weights_dtype": "bf16"}, {"attention": "eager"}, {"attention": "sdpa"}],
    ids=lambda keys: "-".join(map(str, *keys.items())),
)
def test_each_setting_trains_on_a_gpu_within_its_predicted_memory(keys):
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8}
    workload = tiny("causal-lm", **sizes) | {"packing": True, "clip_grad": 1, "lr": 1e-5}
    data = {"dataset": {"path": made_up_examples("causal-lm")}}
    plain = run(workload | {"packing": False}, {"device": "cuda"}, runs_dir="a/runs", **data)
    record = run(workload, {"device": "cuda"}, probes=True, **recipe(**keys), **data)
    assert keys.items() <= vars(record.effective).items()
    assert record.effective.cudnn_attention is False
    assert record.losses.first[0] == pytest.approx(plain.losses.first[0], rel=0.02)
    assert record.usage.peak_device_bytes == pytest.approx(
        record.probes.predicted_device_bytes, rel=0.25
    )


@pytest.mark.gpu
def test_whisper_trains_on_a_gpu_with_its_frozen_weights_in_half_precision():
    data = {"dataset": {"path": made_up_examples("speech-recognition", 8)}}
    record = run(tiny_whisper() | {"lora": {"rank": 2}}, {"device": "cuda"}, **data)
    assert record.effective.frozen_dtype == record.effective.precision
    assert record.quality.value is not None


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
def test_one_process_ddp_fsdp2_and_offload_give_the_same_losses_also_across_a_resume():
    workload = saved_model("llama", **DEFERRED)[0] | {
        "steps": 50,
        "clip_grad": 0.5,
        "micro_batch": 2,
    }
    workload |= {"pretrained": False}
    data = {"dataset": {"path": corpus()}}
    one = run(workload, ONE_THREAD, runs_dir="one/runs", **FP32, **data)
    ddp = run(workload, TWO_PROCESSES, runs_dir="ddp/runs", **FP32, **data)
    spec = write_spec(workload, TWO_PROCESSES, checkpoint_minutes=0.3 / 60, **RECIPE, **data)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    sharded = run(workload, TWO_PROCESSES, probes=True, **RECIPE, **data)
    assert (sharded.resumes, sharded.effective.shard, sharded.phases) == (1, True, [])
    assert sharded.probes.forward_flops_per_sample
    offload = recipe(precision="fp32", offload=True) | data
    spec = write_spec(workload, ONE_THREAD, checkpoint_minutes=0.3 / 60, **offload)
    Path("runs").rename("sharded")
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    offloaded = run(workload, ONE_THREAD, **offload)
    assert (offloaded.resumes, offloaded.effective.offload) == (1, True)
    assert not list(Path("checkpoints").rglob("*.pt*"))
    for other in (ddp, sharded, offloaded):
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


ONE_RANK_FAILS = """
from timetrial.measure import evaluation
def share(real, trainer, *arguments):
    if trainer.world.rank == 1:
        raise MemoryError
    return real(trainer, *arguments)
wrap(evaluation, "_evaluate_share", share)
"""


@pytest.mark.slow
@needs_two_cores
def test_one_sharded_ranks_failure_in_evaluation_does_not_cost_the_training():
    record = run(TINY_VIT, TWO_PROCESSES, in_each_rank(ONE_RANK_FAILS), **RECIPE)
    assert (record.status, record.quality.scores, record.clocks.total) == ("ok", {}, None)
    assert record.quality.error and record.samples_per_second and record.probes.untrained_output
