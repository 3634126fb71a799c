import math

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from feeding import model_for
from made_up import RESNET, noise
from timetrial.common.errors import InputError
from timetrial.data.store.images import IGNORED_PIXEL, Objects, Sample
from timetrial.measure.provenance import family as family_of
from timetrial.study.workload import Workload
from timetrial.tasks import detection, segmentation
from timetrial.tasks._shared.augmentation import View, random_windows, views_of
from timetrial.tasks.detection import Detections, coco_scores

BOX = np.array([[20.0, 10, 60, 40]])
ONE_OBJECT = Objects(BOX, np.array([0]), np.array([False]))
DETECTOR = {"task": "detection", "backbone": "resnet18"}


@pytest.mark.parametrize("seed", range(20))
def test_image_mask_and_boxes_stay_together(seed):
    mask = np.zeros((60, 100), np.int16)
    mask[10:40, 20:60] = 1
    image = Image.fromarray(mask.astype(np.uint8) * 255).convert("RGB")
    draws = np.random.RandomState(seed).rand(1, 5)
    (view,) = views_of(random_windows(draws, 0.4, True), (48, 64))
    for shown in (view.mask(mask) == 1, view.image(image)[..., 0] > 127):
        rows, columns = np.nonzero(shown)
        edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert view.boxes(BOX, (60, 100))[0] == pytest.approx(edges, abs=1)


def test_a_flip_mirrors_left_and_right():
    flipped = View((60, 100), flip=True).boxes(BOX, (60, 100))
    assert flipped[0] == pytest.approx([40, 10, 80, 40])


def test_crowds_and_boxes_outside_the_crop_are_not_trained_on():
    boxes = np.array([[0.0, 0, 10, 10], [0, 0, 20, 20], [80, 0, 90, 10]])
    objects = Objects(boxes, np.arange(3), np.array([False, True, False]))
    sample = Sample(Image.new("RGB", (100, 60)), -1, objects, None)
    batch = detection.TASK.collate([sample], [View((60, 50), width=0.5)], training=True)
    assert (batch["labels"].tolist(), batch["counts"]) == ([0], [1])


@pytest.mark.parametrize(
    ("typical", "size"), [((32, 32), (32, 32)), ((8, 8), (32, 32)), ((375, 500), (160, 224))]
)
def test_the_default_image_size_follows_the_data(typical, size):
    assert Workload(**RESNET).modality.shape(Workload(**RESNET), typical) == size


def test_mean_iou_by_hand():
    truth, predicted = np.array([0, 0, 1, 1, IGNORED_PIXEL]), np.array([0, 1, 1, 1, 2])
    halves = [segmentation.overlap(predicted[s], truth[s], 3) for s in (slice(1), slice(1, 5))]
    assert segmentation.TASK.score(halves, None) == {"miou": pytest.approx((1 / 2 + 2 / 3) / 2)}


def test_map_by_hand():
    def found(*boxes):
        count = len(boxes)
        return [Detections(np.array(boxes).reshape(-1, 4), np.zeros(count, int), np.ones(count))]

    assert coco_scores([ONE_OBJECT], found([20, 10, 60, 40]))["map"] == pytest.approx(1)
    # An IoU of 0.625 passes three of the ten thresholds.
    scores = coco_scores([ONE_OBJECT], found([20, 10, 45, 40]))
    assert scores == pytest.approx({"map": 0.3, "ap50": 1, "ap75": 0})
    assert coco_scores([ONE_OBJECT], found())["map"] == 0
    assert coco_scores([Objects(*(column[:0] for column in ONE_OBJECT))], found())["map"] is None


@pytest.mark.parametrize("model", detection.MODELS)
def test_detectors_train_on_images_with_no_objects(model):
    empty = Sample(Image.new("RGB", (64, 64)), -1, Objects(*(c[:0] for c in ONE_OBJECT)), None)
    built = model_for(Workload(**RESNET | DETECTOR | {"model": model}), 3, (64, 64))
    batch = detection.TASK.collate([empty] * 2, [View((64, 64))] * 2, training=True)
    assert math.isfinite(detection.TASK.loss(built, batch).item())


@pytest.mark.parametrize("model", ["fasterrcnn", "retinanet"])
def test_mixed_precision_does_not_round_box_coordinates(model):
    small = {"model": model, "model_args": {"fpn_channels": 8}}
    built = model_for(Workload(**RESNET | DETECTOR | small), 1, (64, 608)).eval()
    built.model.score_thresh, anchors = 0, []
    generator = getattr(built.model, "rpn", built.model).anchor_generator
    generator.register_forward_hook(lambda _, __, made: anchors.append(made[0]))
    with torch.no_grad():
        built(torch.rand(1, 3, 64, 608))
        with torch.autocast("cpu", torch.bfloat16):
            (found,) = built(torch.rand(1, 3, 64, 608))
    assert torch.equal(*anchors)
    assert not torch.equal(found["boxes"], found["boxes"].bfloat16().float())


@pytest.mark.parametrize("model", ["fasterrcnn", "retinanet"])
def test_static_shapes_change_no_loss(model):
    size, small = (48, 80), {"model": model, "model_args": {"fpn_channels": 8}}  # so it is padded
    torch.manual_seed(0)  # with some weights, two proposals tie
    built = model_for(Workload(**RESNET | DETECTOR | small), 1, size)
    sample = Sample(Image.fromarray(noise(0, 60, 100)), -1, ONE_OBJECT, None)
    batch = detection.TASK.collate([sample] * 2, [View(size), View(size, flip=True)], training=True)

    def loss():
        torch.manual_seed(0)
        return detection.TASK.loss(built, batch).item()

    by_torchvision = loss()
    built.fix_shapes()
    assert [loss(), loss()] == pytest.approx([by_torchvision] * 2, rel=1e-4)


def test_enlarging_a_few_classes_at_a_time_changes_nothing():
    logits = torch.randn(40, 5, 7)
    whole = torch.nn.functional.interpolate(logits[None], size=(11, 13), mode="bilinear")[0]
    assert np.array_equal(segmentation.best_classes(logits, (11, 13)), whole.argmax(0))


@pytest.mark.parametrize(
    ("settings", "family"),
    [
        ({"model": "convnext_atto"}, "CNN"),
        ({"model": "swin_tiny_patch4_window7_224"}, "Transformer"),
        (DETECTOR | {"model": "detr"}, "Transformer"),
        ({"task": "segmentation", "model": "unet"}, "CNN"),
        ({"task": "segmentation", "model": "segformer"}, "Transformer"),
    ],
)
def test_models_are_told_apart(settings, family):
    workload = Workload(**RESNET | settings)
    assert family_of(model_for(workload, 2, (64, 64)), has_pixels=True) == family


def test_detr_trains_its_whole_backbone():
    built = model_for(Workload(**RESNET | DETECTOR | {"model": "detr"}), 3, (64, 64))
    trained = sum(p.numel() for p in built.detr.model.backbone.parameters() if p.requires_grad)
    assert trained == 11_689_512 - 513_000  # ResNet-18, less its classifier


@pytest.mark.parametrize(
    "settings",
    [
        {},
        DETECTOR | {"model": "fasterrcnn"},
        DETECTOR | {"model": "detr"},
        {"task": "segmentation", "model": "unet", "backbone": "resnet18"},
    ],
)
def test_weights_reach_the_backbone_and_wrong_ones_are_refused(settings, tmp_path):
    workload, weights = Workload(**RESNET | settings), tmp_path / "model.safetensors"
    state = timm.create_model("resnet18").state_dict()
    save_file(state, weights)
    built = model_for(workload, 3, (64, 64), weights)
    assert any(torch.equal(p, state["layer4.1.conv2.weight"]) for p in built.parameters())
    save_file({"other.weight": torch.zeros(1)}, weights)
    with pytest.raises((InputError, RuntimeError)):
        model_for(workload, 3, (64, 64), weights)
