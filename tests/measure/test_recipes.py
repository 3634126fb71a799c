"""Recipes: how they are written, what their rules choose, and what a run then really does."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from feeding import CPU, GPU, config_for
from made_up import FP32, ONE_THREAD, RESNET, TINY_VIT, TWO_PROCESSES
from running import command, in_each_rank, long, needs_two_cores, run, write_spec
from timetrial.measure import device, recipes
from timetrial.records.store import read_record
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload

LONG_JOB = {"steps": 5000, "batch_size": 256, "image_size": 224}
SHORT_JOB = {"steps": 100, "batch_size": 32, "image_size": 32}
COMPILED = {"recipe": "compiled", "recipe_settings": {"compile": True, "precision": "fp32"}}

# For `in_each_rank`: rank 0 counts the gradient all-reduces in the file `reduced`.
COUNT_REDUCES = """
from timetrial.measure import run
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
def counted(state, bucket):
    with open("reduced" if os.environ["RANK"] == "0" else os.devnull, "a") as file:
        file.write("x")
    return allreduce_hook(state, bucket)
def hooked(real, *arguments):
    parallel = real(*arguments)
    parallel.register_comm_hook(None, counted)
    return parallel
wrap(run, "parallelize", hooked)
"""
COMPILE_BY_RULE = """
from timetrial.measure import device, distributed, run
wrap(device.Cpu, "tuned", lambda real, *arguments: real(*arguments) | {"compile": True})
"""
BUT_THE_MODEL_FAILS = """
wrap(run, "can_compile", lambda *_, **__: True)
wrap(distributed, "compile_model", lambda _, model, **__: model.compile(backend=lambda *_: 1 / 0))
"""


def choose(recipe, world, job):
    return recipes.choose(config_for(Workload(**RESNET, **job), recipe), world)


def output_and_record(env):
    output = command("timetrial", "run", write_spec(TINY_VIT, ONE_THREAD), env=env).stdout
    return output, read_record(Path(output.splitlines()[-1]))


@pytest.fixture(autouse=True)
def an_h100(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))


def test_stock_is_pytorchs_defaults_with_loader_workers():
    assert choose(Recipe(base="stock"), GPU, LONG_JOB) == recipes.Choices(loader_workers=7)
    assert choose(Recipe(base="stock"), CPU, LONG_JOB) == recipes.Choices()


@pytest.mark.parametrize(("generation", "precision"), [(7, "fp16"), (8, "bf16")])
def test_tuned_uses_the_precision_that_the_gpu_has(monkeypatch, generation, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert choose(Recipe(), GPU, SHORT_JOB).precision == precision


@pytest.mark.parametrize(
    ("units", "limit", "precision"),
    [
        ("", "ALL", "fp32"),
        ("avx512_bf16", "ALL", "bf16"),
        ("avx512_bf16 amx_tile", "ALL", "bf16"),
        ("avx512_bf16 amx_tile", "AVX512_CORE", "fp32"),
    ],
)
def test_tuned_uses_the_precision_that_the_cpu_has(monkeypatch, units, limit, precision):
    for unit in ("avx512_bf16", "amx_tile"):
        monkeypatch.setattr(torch.cpu, f"_is_{unit}_supported", lambda unit=unit: unit in units)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    config = config_for(Workload(**RESNET, **SHORT_JOB), Recipe())
    assert recipes.choose(config, CPU).precision == precision


def test_only_long_runs_on_a_gpu_are_compiled():
    many_steps = SHORT_JOB | {"steps": 50_000}
    cases = (GPU, LONG_JOB), (GPU, many_steps), (GPU, SHORT_JOB), (CPU, LONG_JOB)
    assert [choose(Recipe(), *case).compile for case in cases] == [True, True, False, False]


def test_a_cpu_uses_channels_last_only_for_large_batches():
    cases = (CPU, LONG_JOB), (CPU, SHORT_JOB), (GPU, SHORT_JOB)
    assert [choose(Recipe(), *case).channels_last for case in cases] == [True, False, True]


def test_the_users_keys_win_and_the_rest_follow_the_rules():
    chosen = choose(Recipe(compile=False, precision="fp16", loader_workers=0), GPU, LONG_JOB)
    assert (chosen.compile, chosen.precision, chosen.loader_workers) == (False, "fp16", 0)
    assert chosen.channels_last and chosen.overlap_copies


@pytest.mark.parametrize(
    ("recipe", "environment", "in_effect"),
    [
        (Recipe(), {}, [True, True]),
        (Recipe(), {"NVIDIA_TF32_OVERRIDE": "0"}, [False, False]),
        (Recipe(tf32=False), {}, [False, False]),
        (Recipe(base="stock"), {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, [False, True]),
        (Recipe(base="stock"), {}, [False, True]),
    ],
)
def test_the_tf32_in_effect_is_recorded(monkeypatch, recipe, environment, in_effect):
    for variable in device.TF32_OVERRIDES:
        monkeypatch.setenv(variable, environment.get(variable, ""))
    flags = recipes.apply(choose(recipe, GPU, SHORT_JOB), GPU.device)
    assert [flags["tf32_matmul"], flags["tf32_cudnn"]] == in_effect


def test_the_tf32_override_is_only_a_default():
    flag = "torch.backends.cuda.matmul.allow_tf32"
    code = f"import torch; print({flag}); {flag} = False; print({flag})"
    output = command("python", "-c", code, env={"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}).stdout
    assert output.split() == ["True", "False"]


@pytest.mark.slow
@needs_two_cores
def test_accumulation_keeps_the_losses_and_reduces_once_a_step():
    whole = run(TINY_VIT, ONE_THREAD, **FP32)
    assert (whole.effective.input, whole.effective.data_in) == ("decoded", "host")
    steps = whole.effective.warmup_steps + 20
    for once, reduces in ((True, steps), (False, 2 * steps)):
        recipe = {"recipe": "mine", "recipe_settings": {"precision": "fp32", "reduce_once": once}}
        target = TWO_PROCESSES | {"micro_batch": 2}
        split = run(TINY_VIT, target, env=in_each_rank(COUNT_REDUCES), **recipe)
        assert split.effective.micro_batch == 2
        assert split.losses.first == pytest.approx(whole.losses.first, abs=1e-4)
        assert (split.hashes, split.samples, split.quality) == (whole.hashes, 160, whole.quality)
        assert len(Path("reduced").read_text()) == reduces
        Path("reduced").unlink()


@pytest.mark.slow
def test_a_run_that_cannot_compile_is_never_called_compiled():
    no_compiler = {"CXX": str(Path("no-compiler").absolute())}
    spec = write_spec(TINY_VIT, ONE_THREAD, **COMPILED)
    output = command("timetrial", "run", spec, env=no_compiler, ok=False).stdout
    assert "Error: compile: it does not work here" in output
    assert not Path("runs").exists()

    output, record = output_and_record(no_compiler | in_each_rank(COMPILE_BY_RULE))
    assert "Training without torch.compile: " in output
    assert (record.status, record.effective.compile) == ("ok", False)


@pytest.mark.slow
def test_a_model_that_fails_to_compile_by_rule_is_still_measured():
    env = in_each_rank(COMPILE_BY_RULE + BUT_THE_MODEL_FAILS)
    spec = write_spec(TINY_VIT, ONE_THREAD, **COMPILED)
    output = command("timetrial", "run", spec, env=env, ok=False).stdout
    assert re.search("Error: compile: it fails on this model .* `compile: false`", output)
    output, record = output_and_record(env)
    assert "so the run starts again without it" in output
    assert record.effective.compile_failed
    assert (record.status, record.effective.compile) == ("ok", False)


@pytest.mark.slow
@needs_two_cores
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_compiled_run_gives_the_eager_losses_and_compiles_off_the_clock():
    workload = TINY_VIT | {"model_args": TINY_VIT["model_args"] | {"depth": 1}}
    mode = {"recipe_settings": COMPILED["recipe_settings"] | {"compile": "reduce-overhead"}}
    eager = run(workload, ONE_THREAD, **FP32)
    compiled = run(workload, TWO_PROCESSES, **COMPILED | mode)
    assert compiled.effective.compile_mode == "reduce-overhead"
    assert (eager.effective.compile, compiled.effective.compile) == (False, True)
    assert compiled.effective.compiled_on_the_clock == 0
    assert compiled.losses.first == pytest.approx(eager.losses.first, abs=1e-4)
    assert compiled.quality.samples == eager.quality.samples


@pytest.mark.slow
@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs a CPU with bf16")
def test_tuned_trains_in_bf16_where_the_cpu_has_it_and_follows_the_losses_of_fp32(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    workload = TINY_VIT | {"lr": 0.003, "batch_size": 64}
    tuned = run(workload, ONE_THREAD)
    exact = run(workload, ONE_THREAD, **FP32)
    assert (tuned.effective.precision, tuned.hardware.native_bf16) == ("bf16", True)
    assert len(tuned.losses.first) == 20
    assert tuned.losses.first != exact.losses.first
    assert tuned.losses.first == pytest.approx(exact.losses.first, abs=0.01)
    assert exact.losses.first[-1] < exact.losses.first[0] - 0.1  # ten times that tolerance


@pytest.mark.slow
@pytest.mark.parametrize("precision", [long("bf16"), "fp16"])
def test_mixed_precision_stays_close_to_fp32(precision):
    short = TINY_VIT | {"steps": 3}
    mixed = run(short, ONE_THREAD, recipe="mixed", recipe_settings={"precision": precision})
    assert (mixed.status, mixed.effective.precision) == ("ok", precision)
    assert mixed.losses.first[0] == pytest.approx(2.303, abs=0.1)  # ln 10, for ten classes
