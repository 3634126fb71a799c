"""Models from the user's own file, and weights from the local disk."""

import shutil
from itertools import count
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import made_up
from feeding import model_for
from made_up import FP32, ONE_THREAD, TWO_PROCESSES, class_folders, save
from running import needs_two_cores, run, snakemake, table, write_study
from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT, sha256_of
from timetrial.launch.resolve import run_config
from timetrial.measure.preflight import check_model
from timetrial.records.store import read_records
from timetrial.running.freshness import find_stale
from timetrial.running.inputs import with_prepared_data
from timetrial.study.loading import load_study
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload
from timetrial.study.yaml_files import read_yaml
from timetrial.tasks.base import load_task
from timetrial.tasks.models.user import takes_channels_last

LINEAR = """
from torch import nn
def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 5), nn.Linear(5, classes))
"""
BIGRAMS = """
from torch import nn
def build(classes, sequence_length):
    assert sequence_length == 16
    return nn.Sequential(nn.Embedding(classes, 8), nn.Linear(8, classes))
"""
_files = count()


def own(text, task="classification", **more):
    """Each in a file of its own, since a process reads a model file only once."""
    file = save(f"models{next(_files)}.py", text)
    size = {} if task.endswith("lm") else {"image_size": 8}
    return {
        "task": task,
        "model": f"{file}:build",
        "dataset": "mine",
        "batch_size": 2,
        **size,
        **more,
    }


def spec_of(workload):
    if workload["task"].endswith("lm"):
        path = save("text/all.txt", "the cat sat on the mat\n" * 200).parent
    elif workload["task"] == "classification":
        path = class_folders("pets", {"": {"cat": 3, "dog": 3, "eel": 3}})
    else:
        path = made_up.scenes("boxes" if workload["task"] == "detection" else "masks").root
    names = {"workload_name": "w", "target_name": "t", "runs_dir": "runs"}
    return with_prepared_data(
        Spec(workload=workload, target=ONE_THREAD, dataset={"path": path}, **names)
    )


@pytest.mark.parametrize(
    ("old", "new", "task", "message"),
    [
        (
            "5, classes",
            "5, 1000",
            "classification",
            r"returns \(2, 1000\).*\(samples, classes\), here \(2, 3\)",
        ),
        ("", "", "segmentation", r"needs \(samples, classes, height, width\), here \(2, 3, 8, 8\)"),
        ("3 * 8 * 8", "7", "classification", "fails at 8×8.*cannot be multiplied"),
        ("build(", "biuld(", "classification", "no function 'build'. Did you mean 'biuld'"),
        ("build(classes)", "build()", "classification", "cannot take the number of classes"),
        ("return ", "", "classification", "returns a NoneType"),
        ("nn.Flatten", "nn.Flaten", "classification", r"Flaten.*See line 4 of models\d+\.py"),
        ("import nn", "import", "classification", "SyntaxError.*line 2"),
        (
            "classes))",
            "classes)), nn.CrossEntropyLoss(reduction='none')",
            "classification",
            "Return the mean",
        ),
        (
            "nn.Sequential(",
            "type('D', (nn.Sequential,), {'forward': lambda s, x, t=0: x})(",
            "detection",
            "must return its loss",
        ),
    ],
)
def test_a_mistake_is_explained_before_any_run(old, new, task, message):
    with pytest.raises(InputError, match=f"workloads.w.model: .*{message}"):
        check_model(run_config(spec_of(own(LINEAR.replace(old, new), task))))


@pytest.mark.parametrize(("task", "places"), [("causal-lm", 15), ("masked-lm", 2)])
def test_a_language_model_is_scored_where_its_task_says(task, places):
    check_model(run_config(spec := spec_of(own(BIGRAMS, task, sequence_length=16))))
    model, tokens = (
        model_for(spec.workload, 9, (16,)),
        torch.arange(16)[None] % 9,
    )
    hidden = [torch.tensor([[3, 5]])] if task == "masked-lm" else []
    expected = model.model(tokens)[:, [3, 5] if hidden else slice(15)]
    assert expected.shape[1] == places
    assert torch.equal(model(tokens, *hidden), expected)


def test_a_detector_sees_pixels_from_0_to_1_and_labels_from_1():
    text = """
import torch
class Spy(torch.nn.Linear):
    def forward(self, images, targets=None):
        if targets:
            return {"a": images.max(), "b": images.min(), "c": 10 * targets[0]["labels"].sum()}
        last = torch.tensor([self.out_features - 1])
        return [{"boxes": torch.ones(1, 4), "labels": last, "scores": torch.ones(1)}]
def build(classes):
    return Spy(1, classes)
"""
    task = load_task("detection")
    model = model_for(Workload(**own(text, "detection")), 3, (8, 8))
    images = (torch.arange(192).view(1, 3, 8, 8) % 2 * 255).byte()
    batch = {
        "images": images,
        "boxes": torch.ones(1, 4),
        "labels": torch.tensor([2]),
        "counts": [1],
    }
    assert task.loss(model, batch).item() == pytest.approx(1 + 0 + 30, abs=1e-4)
    assert task.evaluate(model, batch)[0].labels.tolist() == [2]


def test_the_fingerprint_covers_the_text_of_the_file_and_not_its_path():
    def fingerprint(folder, text):
        save(f"{folder}/m.py", text)
        workload = {"task": "classification", "model": "m.py:build", "dataset": "digits"}
        file = write_study(
            {"workloads": {"net": workload}, "targets": {"slow": ONE_THREAD}}, f"{folder}/s.yaml"
        )
        record = made_up.record(load_study([Path(file)]))
        assert record.settings["workload"]["model"] == "m.py:build"
        return record.fingerprint

    first = fingerprint("a", LINEAR)
    assert fingerprint("b é", LINEAR.replace("\n", "\r\n")) == first
    assert fingerprint("c", LINEAR.replace("5", "6")) != first


@pytest.mark.parametrize("file", ["w.pt", "w.safetensors"])
def test_local_weights_load_but_for_a_head_of_another_size(file):
    shape = 3, (8, 8), Path(file)
    workload = Workload(**own(LINEAR))
    saved = model_for(workload, 10, (8, 8)).model.state_dict()
    save_file(saved, "w.safetensors")
    torch.save({"state_dict": {f"module.{name}": each for name, each in saved.items()}}, "w.pt")
    assert torch.equal(model_for(workload, *shape).model[1].weight, saved["1.weight"])
    with pytest.raises(InputError, match=r"they have no '1\.weight' of shape \(6, 192\)"):
        model_for(Workload(**own(LINEAR.replace("5", "6"))), *shape)
    Path(file).write_bytes(Path(file).read_bytes()[:200])
    with pytest.raises(InputError, match="is damaged"):
        model_for(workload, *shape)


def test_a_library_model_takes_local_weights_and_a_new_file_makes_records_stale():
    saved = timm.create_model("test_resnet").state_dict()
    torch.save(saved, "w.pth")
    study = made_up.study(
        workloads={"net": made_up.RESNET | {"model": "test_resnet", "weights": "w.pth"}}
    )
    model = model_for(study.workloads["net"], 3, (32, 32), Path("w.pth"))
    assert torch.equal(model.conv1[0].weight, saved["conv1.0.weight"])
    record = made_up.record(study, hashes={"weights": sha256_of(Path("w.pth"))[:12]})
    assert find_stale(study, read_records(study.runs_dir), {}) == []
    torch.save({}, "w.pth")
    assert find_stale(study, read_records(study.runs_dir), {}) == [(record, "the weights file")]


@pytest.mark.slow
@needs_two_cores
def test_an_own_loss_is_used_under_ddp():
    zero = LINEAR.replace("classes))", "classes)), lambda output, labels: 7 + 0 * output.sum()")
    record = run(own(zero, dataset="digits", steps=3), TWO_PROCESSES, **FP32)
    assert record.losses.first == [7, 7, 7]


@pytest.mark.slow
def test_the_example_runs_and_an_edit_measures_only_its_workloads():
    shutil.copy(PROJECT / "config/my_models.py", ".")
    study = read_yaml(PROJECT / "config/own-models.yaml")
    study |= {"targets": {"one": ONE_THREAD}, "repeats": 1}
    study["workloads"]["linear"] = own(LINEAR, dataset="digits", steps=5)
    goal = "results/own-models/tables/runs.csv", "--configfile", write_study(study)
    snakemake(*goal)
    before = table("own-models", "runs")
    assert [row["status"] for row in before] == ["ok"] * 4
    assert float(before[0]["quality"]) > 0.9
    for row in before[:3]:
        assert float(row["last_loss"]) < 0.8 * float(row["first_loss"])
        assert row["quality"]
    assert "not checked" not in str(table("own-models", "speedup"))
    file = study["workloads"]["linear"]["model"].partition(":")[0]
    save(file, LINEAR.replace("5, classes", "5, 1000"))
    assert "here (2, 10)" in snakemake(*goal, ok=False).stdout.splitlines()[-1]
    save(file, LINEAR.replace("5", "6"))
    output = snakemake(*goal).stdout
    assert "Run 1 of 1: linear" in output
    assert table("own-models", "runs")[:3] == before[:3]


RETINANET = """
import torch
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
def build(classes):
    backbone = torch.nn.Conv2d(3, 8, 64, 64)
    backbone.out_channels = 8
    anchors = AnchorGenerator(((301,),), ((0.5, 1.0),))
    return RetinaNet(backbone, classes, 768, 768, anchor_generator=anchors, score_thresh=0)
"""


def test_a_torchvision_detector_keeps_exact_boxes_under_autocast_and_takes_other_classes_weights():
    workload = Workload(**own(RETINANET, "detection"))
    first = model_for(workload, 6, (768, 768)).model
    for parameter in first.head.parameters():
        parameter.data.zero_()  # the boxes are then the anchors, in any precision
    torch.save(first.state_dict(), "w.pt")
    model = model_for(workload, 2, (768, 768), Path("w.pt")).eval()
    with torch.no_grad():
        (exact,) = model(images := torch.zeros(1, 3, 768, 768))
        with torch.autocast("cpu", torch.bfloat16):
            (mixed,) = model(images)
    assert len(exact["boxes"]) > 10
    assert torch.equal(exact["boxes"], mixed["boxes"])


VIEWING = """
from torch import nn
class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, classes)
    def forward(self, x):
        return self.head(self.conv(x).FLATTEN)
build = Net
"""


@pytest.mark.parametrize(("code", "takes"), [("view(len(x), -1)", False), ("flatten(1)", True)])
def test_a_model_that_uses_view_is_kept_out_of_channels_last(code, takes):
    workload, task = Workload(**own(VIEWING.replace("FLATTEN", code))), load_task("classification")
    model, batch = model_for(workload, 3, (8, 8)), task.blank_batch(2, (8, 8), training=True)
    before = task.loss(model, batch).item()
    assert takes_channels_last(task, model, (8, 8)) == takes
    assert task.loss(model, batch).item() == pytest.approx(before)
    assert model.model.conv.weight.is_contiguous() != takes
