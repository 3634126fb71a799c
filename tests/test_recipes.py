"""Recipes: how they are written, what their rules choose, and what a run then really does."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import made_up
from commands import command, in_every_python, needs_two_cores, run, write_spec
from feeding import CPU, LONG_JOB
from made_up import FP32, ONE_THREAD, RESNET, TINY_VIT, TWO_PROCESSES
from timetrial.measure import recipes
from timetrial.measure.team import Team
from timetrial.study.errors import InputError
from timetrial.study.files import PROJECT
from timetrial.study.loading import load_study
from timetrial.study.plan import cell_fingerprint, plan_runs
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Study, Target, micro_batch
from timetrial.study.shelf import read_shelf
from timetrial.study.workload import Workload

GPU = Team(torch.device("cuda"), cores=8)
SHORT_JOB = recipes.Job(steps=100, batch_pixels=32 * 32 * 32)
COMPILED = {"recipe": "compiled", "recipe_settings": {"compile": True, "precision": "fp32"}}

# For `in_every_python`: rank 0 counts the gradient all-reduces in the file `reduced`.
COUNT_REDUCES = """
import os
if os.environ.get("RANK") == "0":
    from timetrial.measure.loop import Trainer
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    def counted(state, bucket):
        with open("reduced", "a") as file:
            file.write("x")
        return allreduce_hook(state, bucket)
    def hooked(*arguments, wrap=Trainer._distributed):
        parallel = wrap(*arguments)
        parallel.register_comm_hook(None, counted)
        return parallel
    Trainer._distributed = hooked
"""
COMPILE_BY_RULE = """
import dataclasses, sys
if "timetrial.measure" in sys.orig_argv:
    from timetrial.measure import recipes, loop, run
    recipes._tuned = lambda *a, rule=recipes._tuned: dataclasses.replace(rule(*a), compile=True)
"""
BUT_THE_MODEL_FAILS = """
    run.can_compile = lambda *_, **__: True
    loop.compile_model = lambda model, static: model.compile(backend=lambda *_: 1 / 0)
"""


@pytest.fixture(autouse=True)
def an_h100(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))


@pytest.mark.parametrize(
    "typed",
    [
        {"stock": None, "eager": {"compile": False}},
        ["stock", {"eager": {"base": "tuned", "compile": "no"}}],
    ],
)
def test_a_recipe_of_ones_own_stands_beside_the_built_in_ones(typed):
    study = made_up.study(recipes=typed)
    assert study.recipes == {"stock": Recipe(base="stock"), "eager": Recipe(compile=False)}
    assert Study.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (
            {"mine": {"compiel": True}},
            "recipes.mine: unknown key 'compiel'. Did you mean 'compile'",
        ),
        ({"mine": {"precision": "bfloat16"}}, "recipes.mine.precision: unknown precision"),
        ({"mine": None}, "unknown recipe 'mine'. Use stock or tuned, or give it settings"),
        ({"tuned": {"compile": False}}, "recipes.tuned: a built-in recipe cannot be changed"),
        ({"a/b": {"compile": False}}, "cannot be a name"),
        ([{"a": {"tf32": True}}, {"a": {"tf32": False}}], "'a' appears twice"),
        (["tuned", {"Tuned": {"tf32": False}}], "differ only in letter case"),
        ({"mine": {"base": "stock", "data_in": "host"}}, "Add `input: decoded`"),
        ([], "recipes: it is empty"),
    ],
)
def test_a_bad_recipe_is_explained(typed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        made_up.study(recipes=typed)


def test_editing_a_recipe_measures_only_that_one():
    def study(**mine):
        return made_up.study(
            repeats=1, targets={"t": ONE_THREAD}, recipes=["tuned", {"mine": mine}]
        )

    def missing(of):
        return [spec.recipe for spec in plan_runs(of, read_shelf(of.runs_dir), made_up.LAPTOP).runs]

    for recipe in ("tuned", "mine"):
        made_up.record(study(tf32=False), target="t", recipe=recipe)
    assert missing(study(tf32=False, decoded_gb=50)) == []
    assert missing(study(tf32=True)) == ["mine"]
    assert cell_fingerprint(study(tf32=False), ("net", "t", "mine")) == "76513ca5a6cb"


def test_stock_is_pytorchs_defaults_with_loader_workers():
    assert recipes.choose(Recipe(base="stock"), GPU, LONG_JOB) == recipes.Choices(loader_workers=7)
    assert recipes.choose(Recipe(base="stock"), CPU, LONG_JOB) == recipes.Choices()


@pytest.mark.parametrize(("generation", "precision"), [(7, "fp16"), (8, "bf16")])
def test_tuned_uses_the_precision_that_the_gpu_has(monkeypatch, generation, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert recipes.choose(Recipe(), GPU, SHORT_JOB).precision == precision


@pytest.mark.parametrize(("has_amx", "precision"), [(False, "fp32"), (True, "bf16")])
def test_tuned_uses_the_precision_that_the_cpu_has(monkeypatch, has_amx, precision):
    monkeypatch.setattr(recipes, "has_matrix_units", lambda: has_amx)
    assert recipes.choose(Recipe(), CPU, SHORT_JOB).precision == precision


def test_only_long_runs_on_a_gpu_are_compiled():
    many_steps = recipes.Job(steps=50_000, batch_pixels=32 * 32 * 32)
    cases = (GPU, LONG_JOB), (GPU, many_steps), (GPU, SHORT_JOB), (CPU, LONG_JOB)
    assert [recipes.choose(Recipe(), *case).compile for case in cases] == [True, True, False, False]


def test_a_cpu_uses_channels_last_only_for_large_batches():
    cases = (CPU, LONG_JOB), (CPU, SHORT_JOB), (GPU, SHORT_JOB)
    assert [recipes.choose(Recipe(), *case).channels_last for case in cases] == [True, False, True]


def test_the_users_keys_win_and_the_rest_follow_the_rules():
    chosen = recipes.choose(
        Recipe(compile=False, precision="fp16", loader_workers=0), GPU, LONG_JOB
    )
    assert (chosen.compile, chosen.precision, chosen.loader_workers) == (False, "fp16", 0)
    assert chosen.channels_last and chosen.overlap_copies


@pytest.mark.parametrize(
    ("recipe", "environment", "in_effect"),
    [
        (Recipe(), {}, [True, True]),
        (Recipe(), {"NVIDIA_TF32_OVERRIDE": "0"}, [False, False]),
        (Recipe(tf32=False), {}, [False, False]),
        (Recipe(base="stock"), {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, [True, True]),
        (Recipe(base="stock"), {}, [False, True]),
    ],
)
def test_the_tf32_in_effect_is_recorded(monkeypatch, recipe, environment, in_effect):
    for variable in recipes.TF32_OVERRIDES:
        monkeypatch.setenv(variable, environment.get(variable, ""))
    flags = recipes.apply_flags(recipes.choose(recipe, GPU, SHORT_JOB), GPU.device)
    assert [flags["tf32_matmul"], flags["tf32_cudnn"]] == in_effect


@pytest.mark.parametrize(
    ("of_workload", "of_target", "size"), [(None, None, 12), (100, 6, 6), (5, 6, 4), (None, 11, 6)]
)
def test_a_share_is_split_into_the_fewest_equal_parts(of_workload, of_target, size):
    workload = Workload(**RESNET, batch_size=24, micro_batch=of_workload)
    assert micro_batch(workload, Target(**TWO_PROCESSES, micro_batch=of_target)) == size


@needs_two_cores
def test_accumulation_keeps_the_losses_and_reduces_once_a_step():
    whole = run(TINY_VIT, ONE_THREAD, **FP32)
    assert (whole.effective["input"], whole.effective["data_in"]) == ("decoded", "host")
    steps = whole.effective["warmup_steps"] + 20
    for once, reduces in ((True, steps), (False, 2 * steps)):
        recipe = {"recipe": "mine", "recipe_settings": {"precision": "fp32", "reduce_once": once}}
        target = TWO_PROCESSES | {"micro_batch": 2}
        split = run(TINY_VIT, target, env=in_every_python(COUNT_REDUCES), **recipe)
        assert split.effective["micro_batch"] == 2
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

    record = run(TINY_VIT, ONE_THREAD, env=no_compiler | in_every_python(COMPILE_BY_RULE))
    assert (record.status, record.effective["compile"]) == ("ok", False)


@pytest.mark.slow
def test_a_model_that_fails_to_compile_by_rule_is_still_measured():
    env = in_every_python(COMPILE_BY_RULE + BUT_THE_MODEL_FAILS)
    spec = write_spec(TINY_VIT, ONE_THREAD, **COMPILED)
    output = command("timetrial", "run", spec, env=env, ok=False).stdout
    assert re.search("Error: compile: it fails on this model .* `compile: false`", output)
    record = run(TINY_VIT, ONE_THREAD, env=env)
    assert (record.status, record.effective["compile"]) == ("ok", False)


@pytest.mark.slow
@needs_two_cores
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_compiled_run_gives_the_eager_losses_and_compiles_off_the_clock():
    workload = TINY_VIT | {"model_args": TINY_VIT["model_args"] | {"depth": 1}}
    eager, compiled = run(workload, ONE_THREAD, **FP32), run(workload, TWO_PROCESSES, **COMPILED)
    assert (eager.effective["compile"], compiled.effective["compile"]) == (False, True)
    assert compiled.effective["compiled_on_the_clock"] == 0
    assert compiled.losses.first == pytest.approx(eager.losses.first, abs=1e-4)
    assert compiled.quality.samples == eager.quality.samples


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_stays_close_to_fp32(precision):
    short = TINY_VIT | {"steps": 3}
    mixed = run(short, ONE_THREAD, recipe="mixed", recipe_settings={"precision": precision})
    assert (mixed.status, mixed.effective["precision"]) == ("ok", precision)
    assert mixed.losses.first[0] == pytest.approx(2.303, abs=0.1)  # ln 10, for ten classes


def test_the_documented_recipes_are_valid():
    page = (PROJECT / "docs" / "recipes.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```yaml\n(.*?)```", page, re.S)
    file = made_up.save("s.yaml", f"workloads: {json.dumps({'net': RESNET})}\n{example}")
    assert list(load_study([file]).recipes) == ["stock", "tuned", "eager-fp32"]
