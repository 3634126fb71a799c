from pathlib import Path

import pytest

import made_up
from made_up import ONE_THREAD, RESNET
from timetrial.common.errors import InputError
from timetrial.study.loading import load_study
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Dataset, Target
from timetrial.study.spec import fingerprint
from timetrial.study.user_files import file_and_function
from timetrial.study.workload import Workload

MINIMAL = "workloads:\n  net: {task: classification, model: resnet18, dataset: digits}\n"


def changed(**keys):
    return {"workloads": {"net": RESNET | keys}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repeat": 2}, "unknown key 'repeat'. Did you mean 'repeats'?"),
        (
            changed(batchsize=8),
            "workloads.net: unknown key 'batchsize'. Did you mean 'batch_size'?",
        ),
        (changed(learning_rate=1), "Did you mean 'lr'?"),
        (
            changed(task="detect"),
            "workloads.net.task: unknown task 'detect'. Did you mean 'detection'",
        ),
        (changed(dataset="digit"), "net.dataset: unknown dataset 'digit'. Did you mean 'digits'?"),
        (changed(epochs=1, steps=5), "workloads.net: both 'epochs' and 'steps' are set"),
        (changed(epochs=0), "workloads.net.epochs: should be greater than or equal to 1, not 0"),
        (changed(steps=True), "workloads.net.steps: must be a number"),
        (changed(image_size="224px"), "workloads.net.image_size: '224px' is not a size"),
        (
            changed(weights="imagenet"),
            "workloads.net.weights: 'imagenet' is not a Hugging Face name",
        ),
        (
            {"workloads": {"net": {"task": "detection"}}},
            "workloads.net.model: this key is required",
        ),
        ({"workloads": {}}, "workloads: it is empty"),
        ({"workloads": {"../up": RESNET}}, "'../up' cannot be a name"),
        ({"workloads": {"none": RESNET}}, "'none' is reserved"),
        ({"workloads": {"Slow": RESNET}}, "two workloads or targets are named 'slow'"),
        (
            {"targets": {"t": {"device": "cdua"}}},
            "targets.t.device: unknown device 'cdua'. Did you",
        ),
        ({"targets": {"t": {"device": "mps", "processes": 2}}}, "no DDP on 'mps'"),
        ({"targets": ["cpu"]}, "targets: write 'auto', or names with settings"),
        ({"recipes": ["tunned"]}, "recipes: unknown recipe 'tunned'. Did you mean 'tuned'?"),
        ({"datasets": {"mine": {}}}, "datasets.mine: add 'path'"),
        (
            {"targets": {"three": {"device": "cuda", "processes": 3}}},
            "workloads.net.batch_size: 32 does not divide among the 3 processes of target "
            "'three'. Did you mean 30 or 33?",
        ),
    ],
)
def test_a_mistake_is_named_with_its_key(changes, message):
    with pytest.raises(InputError) as error:
        made_up.study(**changes)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_nothing_of_the_default_study_leaks_into_another():
    study = load_study([made_up.save("cells.yaml", MINIMAL)])
    assert (study.name, list(study.workloads), study.targets) == ("cells", ["net"], None)


def test_paths_start_from_the_study_file(monkeypatch):
    monkeypatch.setenv("PLACE", "there")
    text = MINIMAL + "datasets: {a: {path: ../my é}, b: {path: ~/x}, c: {path: $PLACE}}"
    datasets = load_study([made_up.save("studies/s.yaml", text)]).datasets
    assert datasets["a"].path == Path("my é").resolve()
    assert datasets["b"].path == (Path.home() / "x").resolve()
    assert datasets["c"].path == Path("studies/there").resolve()


def test_numbers_can_be_names_and_exponents_are_numbers():
    text = MINIMAL.replace("digits", "digits, lr: 1e-4, model_args: {drop_rate: 1e-1}")
    file = made_up.save("s.yaml", text + "targets: {4090: {device: cuda, expect: 4090}}")
    study = load_study([file], {"measure": 4090})
    assert (study.measure, study.targets["4090"].expect) == (("4090",), "4090")
    assert (study.workloads["net"].lr, study.workloads["net"].model_args) == (
        1e-4,
        {"drop_rate": 0.1},
    )


def test_a_repeated_key_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"s\.yaml: line 3: 'net' appears twice"):
        load_study([made_up.save("s.yaml", MINIMAL + "  net: {}\n")])


def fingerprint_of(workload=RESNET, target=ONE_THREAD, recipe="tuned", **dataset):
    return fingerprint(
        Workload(**workload), Target(**target), Recipe(base=recipe), Dataset(**dataset)
    )


def test_known_fingerprints_never_change():
    """A failure here means that an upgrade would orphan users' records."""
    assert fingerprint_of() == "166be7be61af"
    assert (
        fingerprint_of(made_up.TINY_VIT, {"device": "cuda", "expect": "A100"}, "stock")
        == "19f2c94490e5"
    )
    assert fingerprint_of(RESNET | {"lr": 0.1, "epochs": 3}, ignore_label=11) == "74c183a9919e"


def test_workload_defaults_never_change():
    defaults = {
        "backbone": None,
        "weights": None,
        "model_args": {},
        "image_size": None,
        "batch_size": 32,
        "micro_batch": None,
        "epochs": 1,
        "steps": None,
        "optimizer": "adamw",
        "lr": 0.001,
        "weight_decay": 0.01,
        "lr_warmup": 0.1,
        "clip_grad": None,
        "flip": True,
        "crop": 1.0,
        "seed": 0,
    }
    assert Workload(**RESNET).model_dump(include=set(defaults)) == defaults
    assert fingerprint_of(RESNET | defaults) == fingerprint_of()


def test_spelling_paths_and_queues_are_not_in_the_fingerprint():
    queue = {
        "gpu_type": "a",
        "gpu_product": "b",
        "partition": "c",
        "image": "d",
        "memory_gb": 1,
        "hours": 1,
    }
    assert fingerprint_of(target=ONE_THREAD | queue) == fingerprint_of()
    assert fingerprint_of(path="/a") == fingerprint_of(path="/b")
    assert fingerprint_of(RESNET | {"image_size": 32}) == fingerprint_of(
        RESNET | {"image_size": [32, 32]}
    )
    assert fingerprint_of(RESNET | {"lr": 1}) == fingerprint_of(RESNET | {"lr": "1.0"})


def test_every_choice_is_in_the_fingerprint():
    prints = [
        fingerprint_of(),
        fingerprint_of(RESNET | {"seed": 1}),
        fingerprint_of(RESNET | {"dataset": "other"}),
        fingerprint_of(target=made_up.TWO_THREADS),
        fingerprint_of(recipe="stock"),
        fingerprint_of(ignore_label=0),
    ]
    assert len(set(prints)) == len(prints)


def test_a_study_file_as_people_type_it(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("my home").absolute()))
    text = """
datasets: {near: {path: ../mes données}, far: {path: ~/data}}
workloads:
  net: {task: classification, model: "my models.py:build", weights: w/a.pt, dataset: near, lr: 1e-3}
"""
    Path("é tudes").mkdir()
    Path("é tudes/s.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    study, here = load_study([Path("é tudes/s.yaml")]), Path.cwd()
    assert [each.path for each in study.datasets.values()] == [
        here / "mes données",
        here / "my home/data",
    ]
    net = study.workloads["net"]
    assert (file_and_function(net.model)[0], net.lr) == (here / "é tudes/my models.py", 0.001)
    assert net.weights == str(here / "é tudes/w/a.pt")
