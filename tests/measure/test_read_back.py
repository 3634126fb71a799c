"""A record says what really happened, whatever the user's code and the machine did."""

import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

import made_up
from made_up import FP32, ONE_THREAD, SLOW_STEPS, TWO_THREADS, save
from running import in_each_rank, needs_two_cores, run, table, write_spec
from stopping import start
from studies import aggregate
from testbeds import wait_for
from timetrial.measure.device import Cpu
from timetrial.measure.probes.flops import backward_flops, forward_flops
from timetrial.measure.provenance import family
from timetrial.records.disturbance import disturbance
from timetrial.records.store import read_records
from timetrial.tasks.classification import TASK

LINEAR = """
import torch
from torch import nn
def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 50), nn.Linear(50, classes))
"""
MEDDLING = """
import importlib, os, sys, torch
from torch import nn
sys.path.append(os.path.join(os.path.dirname(__file__), "..", "lib"))
importlib.import_module("far")
torch.set_num_threads(1)
class Net(nn.Sequential):
    def forward(self, images):
        import late
        torch.backends.mkldnn.enabled = False
        return super().forward(images) * (1 if self.training else torch.nan)
def build(classes):
    frozen = nn.Linear(3 * 8 * 8, 50).requires_grad_(False)
    return Net(nn.Flatten(), frozen, nn.Linear(50, classes))
"""


def own(text, **more):
    file = save("mine/net.py", text).absolute()
    sizes = {"image_size": 8, "batch_size": 8, "steps": 10}
    return {"task": "classification", "model": f"{file}:build", "dataset": "digits"} | sizes | more


@pytest.mark.slow
@needs_two_cores
def test_a_record_has_what_the_users_code_and_environment_did():
    for name in ("lib/far.py", "mine/late.py", "mine/unused.py"):
        save(name, "")
    study = made_up.study(
        workloads={"net": own(MEDDLING)}, recipes={"fp32": FP32["recipe_settings"]}
    )
    names = {"workload_name": "net", "target_name": "fast", "runs_dir": study.runs_dir}
    variables = {"MKL_CBWR": "AUTO", "HF_TOKEN": "secret", "MALLOC_CONF": "prof_prefix:/home/me/x"}
    record = run(own(MEDDLING), TWO_THREADS, env=variables, probes=True, **names | FP32)
    assert record.effective.threads == 1
    assert record.overridden == {"threads": ["2", "1"], "mkldnn": ["True", "False"]}
    assert set(record.imports) == {"../lib/far.py", "late.py"}
    assert (
        record.environment.items() >= {"MKL_CBWR": "AUTO", "MALLOC_CONF": "prof_prefix:x"}.items()
    )
    assert "secret" not in record.model_dump_json()
    assert (record.quality.error, record.quality.value) == ("NaNOutputError", None)
    assert record.effective.family is None
    assert record.probes.forward_flops_per_sample == 2 * (192 * 50 + 50 * 10)
    assert record.probes.backward_flops_per_sample == 2 * 50 * 10
    row = aggregate(study)["fast"]
    assert "the model's code changed threads from 2 to 1" in row["note"]
    assert "short runs" in row["doubts"]
    (efficiency,) = table("made-up", "efficiency")
    assert float(efficiency["flops_per_second"]) == pytest.approx(21200 * record.samples_per_second)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
def test_a_lowered_instruction_set_is_recorded_with_its_emulated_bf16():
    recipe = {"recipe": "half", "recipe_settings": {"precision": "bf16"}}
    record = run(own(LINEAR), ONE_THREAD, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}, **recipe)
    assert record.hardware.instruction_set.endswith("with oneDNN limited to AVX2")
    assert record.environment["ONEDNN_MAX_CPU_ISA"] == "AVX2"
    assert (record.effective.precision, record.hardware.native_bf16) == ("bf16", False)


@pytest.mark.slow
def test_a_run_of_a_few_milliseconds_sees_the_load():
    burners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())
    ]
    try:
        record = run(own(LINEAR, steps=2), ONE_THREAD)
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    assert record.clocks.train < 1
    assert record.usage.cpu_share_of_others >= 0.45
    assert disturbance(record)


@pytest.mark.slow
def test_a_suspension_is_seen():
    spec = write_spec(own(LINEAR, steps=150), ONE_THREAD)
    with start(spec, env=in_each_rank(SLOW_STEPS)) as launcher:
        wait_for(Path("training").exists)
        processes = psutil.Process(launcher.pid).children(recursive=True)
        for number, pause in [(signal.SIGSTOP, 3), (signal.SIGCONT, 0)]:
            for process in processes:
                process.send_signal(number)
            time.sleep(pause)
    (record,) = read_records(Path("runs")).live
    assert record.usage.suspended_seconds >= 2.5
    assert disturbance(record) == "the job was suspended"


def test_tf32_is_read_back_through_the_old_and_the_new_switches(monkeypatch):
    monkeypatch.setattr(Cpu, "has_tf32", lambda _: True)
    device = Cpu(torch.device("cpu"))
    try:
        device.set_flags(False, False)
        assert [device.flags()[key] for key in ("tf32_matmul", "tf32_cudnn")] == [False, False]
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.backends.cudnn.allow_tf32 = True
        assert [device.flags()[key] for key in ("tf32_matmul", "tf32_cudnn")] == [True, True]
    finally:
        device.set_flags(None, False)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(8, 8, 3, padding=1),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.ConvTranspose2d(8, 4, 2, stride=2),
    ],
    ids=["plain", "depthwise", "transposed"],
)
def test_a_backward_pass_costs_one_forward_pass_for_each_gradient(layer):
    def flops(*layers):
        model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        batch = TASK.blank_batch(2, (16, 16), training=True)
        fp32 = torch.autocast("cpu", enabled=False)
        return forward_flops(TASK, model, batch), backward_flops(TASK, model, batch, fp32)

    stem, stem_backward = flops(first := nn.Conv2d(3, 8, 1))
    both, backward = flops(first, layer)
    assert stem == stem_backward == 2 * 2 * 16 * 16 * 3 * 8  # the image needs no gradient
    assert backward == stem + 2 * (both - stem)


def test_a_llama_is_a_transformer_and_an_lstm_or_an_mlp_is_neither():
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    llama = LlamaModel(LlamaConfig(num_hidden_layers=1, **sizes))
    assert family(llama, has_pixels=False) == "Transformer"
    assert family(nn.LSTM(2, 2), has_pixels=False) is None
    mixer = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.LayerNorm(8), nn.Linear(8, 8))
    assert family(mixer, has_pixels=True) is None
