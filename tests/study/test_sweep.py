"""How a `sweep` is expanded, and what it refuses."""

from pathlib import Path

import pytest
import yaml

import made_up
from made_up import LAPTOP, RESNET, save
from timetrial.common.errors import InputError
from timetrial.planning.plan import plan_runs
from timetrial.records.store import read_records
from timetrial.study.loading import load_study
from timetrial.study.settings import Study

SCRIPT = {"command": "python train.py --batch {batch}"}


def swept(sweep, workload=RESNET, **changes):
    return made_up.study(workloads={"net": workload | {"sweep": sweep}}, **changes)


def planned(study):
    return plan_runs(study, read_records(study.runs_dir), LAPTOP).runs


def test_a_grid_varies_keys_also_nested_and_required_ones():
    sweep = {"model": ["resnet18", "resnet34"], "model_args.drop_rate": [0.1], "steps": [5]}
    study = swept(sweep, {"task": "classification", "dataset": "digits", "epochs": 2})
    found = [(w.model, w.model_args, w.steps, w.epochs) for w in study.workloads.values()]
    assert found == [(model, {"drop_rate": 0.1}, 5, None) for model in sweep["model"]]
    label = "net (model=resnet34, model_args.drop_rate=0.1, steps=5)"
    assert study.label(list(study.workloads)[1]) == label
    assert Study.model_validate_json(study.model_dump_json()) == study


def test_values_reach_a_command_as_they_were_typed_and_paths_start_from_the_file():
    text = """
workloads:
  mine:
    command: python train.py --lr {lr} {flags} --model {model} -b {batch} --device {device}
      --out {revision}
    samples_per_step: {batch}
    sweep: {lr: [1e-3], flags: ["", --amp true], model: [./a], batch: [010], revision: [1.10]}
  own: {task: classification, dataset: digits, sweep: {model: [a/net.py:f, b/net.py:f]}}
"""
    study = load_study([save("studies/study.yaml", text)])
    plain, amp, *own = study.workloads.values()
    assert (
        " ".join(plain.words)
        == "python train.py --lr 1e-3 --model ./a -b 010 --device {device} --out 1.10"
    )
    assert amp.words[4:6] == ["--amp", "true"]
    assert (amp.samples_per_step, amp.revision) == (10, "1.10")
    fewer = load_study([save("studies/study.yaml", text.replace(", b/net.py:f", ""))])
    assert fewer.sweeps["own"] == study.sweeps["own"][:1]
    stored = yaml.safe_dump(study.model_dump(mode="json", exclude_defaults=True), sort_keys=False)
    assert load_study([save("archived.yaml", stored)]).sweep_points == study.sweep_points
    assert own[1].model == f"{Path('studies/b/net.py').absolute()}:f"
    assert study.label(list(study.workloads)[-1]) == "own (model=b/net.py:f)"


def test_adding_a_value_or_a_job_measures_only_that_value():
    before = swept({"batch_size": [32, 64]}, repeats=1)
    for spec in planned(before):
        made_up.record(before, *spec.cell[:2])
    after = swept({"batch_size": [16, 32, 64]}, RESNET | {"job": {"epochs": 9}}, repeats=1)
    assert {spec.workload.batch_size for spec in planned(after)} == {16}


def test_points_and_targets_are_shuffled_together_in_each_round():
    runs = planned(swept({"batch_size": [8, 16, 32]}, repeats=12, measure="net"))
    rounds = [runs[start : start + 6] for start in range(0, 72, 6)]
    assert all(len({spec.cell for spec in each}) == 6 for each in rounds)
    assert len({each[0].workload_name for each in rounds}) == 3
    assert any(each[0].workload_name != each[1].workload_name for each in rounds)


@pytest.mark.parametrize(
    ("workload", "key", "left"),
    [
        (RESNET, "batch_size", ["8"]),
        (SCRIPT, "batch", ["8"]),
        (RESNET | {"micro_batch": 16}, "batch_size", ["8", "24"]),  # 24 is two passes of 12
        (RESNET, "seed", ["8", "24", "32"]),
    ],
)
def test_larger_batches_are_not_tried_where_memory_ran_out(workload, key, left):
    study = swept({key: [8, 16, 24, 32]}, workload, repeats=1)
    made_up.record(study, f"net+{key}-16", "slow", status="oom", samples=None)
    values = {target: [] for target in study.targets}
    for spec in planned(study):
        values[spec.target_name].append(study.sweep_points[spec.workload_name].values[key])
    assert sorted(values["slow"], key=int) == left
    assert len(values["fast"]) == 4


@pytest.mark.parametrize(
    ("workload", "sweep", "message"),
    [
        (RESNET, {}, "workloads.net.sweep: it names no key"),
        (RESNET, None, "workloads.net.sweep: it names no key"),
        (RESNET, {"batch_size": []}, "sweep.batch_size: write a list of at least one value"),
        (RESNET, {"batch_size": 64}, "sweep.batch_size: write a list"),
        (RESNET, {"batch_size": [8, 0]}, "net, at batch_size=0: batch_size: should be greater"),
        (RESNET, {"optimizer": ["sdg"]}, "at optimizer=sdg: .* Did you mean 'sgd'"),
        (RESNET, {"lr": [0.001, "1e-3"]}, "lr=0.001 and lr=1e-3 are the same work"),
        (RESNET, {"batchsize": [8]}, "Did you mean 'batch_size'"),
        (RESNET, {"precision": ["bf16"]}, "is a recipe's key"),
        (RESNET, {"threads": [1, 2]}, "Add a target for each value"),
        (RESNET, {"model_args": {"depth": [1]}}, "write `model_args.depth`"),
        (SCRIPT, {"batch": [8], "lr": [1]}, r"no placeholder \{lr\}, so nothing would vary. Put"),
        (SCRIPT, {"bacth": [8]}, "Did you mean 'batch'"),
        ({"command": "a {b} --lr={lr}"}, {"b": [8]}, r"command's \{lr\} has no values"),
        (RESNET | {"open": {"fast": {"lr": 1}}}, {"lr": [2]}, "open.fast sets 'lr' at every point"),
        (SCRIPT, {"batch": [[8]]}, "each value must be a number or a text"),
        (RESNET, {key: list(range(1, 101)) for key in ("seed", "steps", "lr")}, "1,000,000 points"),
        (RESNET | {"job": {"steps": 1, "epochs": 1}}, {"seed": [1]}, "job: give its length as one"),
    ],
)
def test_a_mistake_is_named_with_its_fix(workload, sweep, message):
    with pytest.raises(InputError, match=message):
        swept(sweep, workload)


def test_a_grid_counts_towards_the_limit_on_runs():
    with pytest.raises(InputError, match="21,600 runs, over the limit"):
        swept({"seed": list(range(30)), "steps": list(range(1, 31))}, repeats=12)


@pytest.mark.parametrize(
    ("values", "points"),
    [
        ("[512, 1,024, 2,048]", None),
        ("[512,1,024]", None),
        ("[500, 1,500]", None),
        ("[8,128,256]", 3),
    ],
)
def test_a_thousands_comma_in_a_list_is_refused(values, points):
    save("s.yaml", f"workloads:\n  w:\n    command: a {{n}}\n    sweep: {{n: {values}}}\n")
    if points:
        assert len(load_study([Path("s.yaml")]).workloads) == points
    else:
        with pytest.raises(InputError, match=r"sweep.n: in a list, 1,\d+ is two values. Write 1\d"):
            load_study([Path("s.yaml")])
