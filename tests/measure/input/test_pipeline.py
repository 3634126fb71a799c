"""The two input paths: files decoded per sample, and pixels decoded ahead."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import made_up
from feeding import GPU, META, pipeline_for
from made_up import RESNET, class_folders, scenes, source
from timetrial.common import parallel
from timetrial.common.errors import InputError
from timetrial.data.store.decoding import decoded_for, write_decoded
from timetrial.data.store.images import IGNORED_PIXEL, Split
from timetrial.measure.input import decoded as decoded_input
from timetrial.measure.input.files import require_shared_memory
from timetrial.measure.input.order import evaluation_plans
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload
from timetrial.tasks._shared.augmentation import random_windows
from timetrial.tasks._shared.batch_augmentation import (
    crop_masks,
    crop_one_by_one,
    crop_together,
    snapped,
)

STOCK = Recipe(base="stock")
TASKS = {"labels": "classification", "boxes": "detection", "masks": "segmentation"}
SIZE = (48, 64)


def pictures():
    """80 for training, which is several processes' worth. Each is 24×32."""
    return source(class_folders("set", {"train": {"a": 39, "b": 41}, "val": {"a": 3}}), "labels")


def data_and_workload(annotation, **settings):
    workload = Workload(task=TASKS[annotation], model="x", dataset="x", batch_size=4, **settings)
    return pictures() if annotation == "labels" else scenes(annotation), workload


def contents(pipeline, count=4):
    return [batch.content for (batch,) in pipeline.steps(0, count)]


def assert_same(ones, others, levels=0):
    for one, other in zip(ones, others, strict=True):
        assert set(one) == set(other)
        for key in one:
            tolerance = levels if key == "images" else 0
            torch.testing.assert_close(
                one[key], other[key], rtol=0, atol=tolerance, check_device=False
            )


@pytest.mark.parametrize("annotation", TASKS)
def test_without_crops_both_paths_give_the_same_batches(annotation):
    data, workload = data_and_workload(annotation)
    decoded, files = (pipeline_for(data, workload, SIZE, recipe) for recipe in (Recipe(), STOCK))
    assert decoded.decoded
    assert not files.decoded
    enlarged_by_torch = annotation == "labels"  # which rounds otherwise than Pillow
    assert_same(contents(decoded), contents(files), int(enlarged_by_torch))


def test_both_paths_crop_the_same_part():
    data, workload = data_and_workload("masks", crop=0.1)
    decoded, files = (contents(pipeline_for(data, workload, SIZE, r)) for r in (None, STOCK))
    for one, other in zip(decoded, files, strict=True):
        assert (one["masks"] == other["masks"]).float().mean() > 0.93
        assert (one["images"].float() - other["images"].float()).abs().mean() < 8
        assert set(one["masks"].unique().tolist()) <= {IGNORED_PIXEL, 0, 1}
        white = one["images"][:, 0] > 127
        assert (white == (one["masks"] == 1)).float().mean() > 0.97


def test_boxes_follow_the_decoded_crop():
    data, workload = data_and_workload("boxes", crop=0.5)
    for content in contents(pipeline_for(data, workload, SIZE), 10):
        for image, boxes in zip(
            content["images"], content["boxes"].split(content["counts"]), strict=True
        ):
            rows, columns = (image[0] > 127).nonzero().T
            edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1).values > 1]
            around_all = [*boxes[:, :2].min(0).values, *boxes[:, 2:].max(0).values]
            assert np.allclose(around_all, edges, atol=1.5)


@pytest.mark.parametrize("seed", range(10))
def test_the_gpus_way_to_crop_gives_the_pixels_of_the_cpus(seed):
    random = np.random.RandomState(seed)
    stored, size = (tuple(random.randint(8, 60, 2).tolist()) for _ in range(2))
    pixels = np.stack([made_up.noise(seed + n, *stored) for n in range(6)])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    crops, _ = snapped(random_windows(random.rand(6, 5), 0.05, True), stored)
    crops = torch.from_numpy(crops)
    together = crop_together(images, crops, size)
    assert together.is_contiguous(memory_format=torch.channels_last)
    assert (together.int() - crop_one_by_one(pixels, range(6), crops, size).int()).abs().max() <= 1

    masks = crop_masks(images[:, 0], crops, size)
    for mask, image, (left, top, width, height, flip) in zip(masks, pixels, crops, strict=True):
        part = image[top : top + height, left : left + width, 0]
        rows = (2 * np.arange(size[0]) + 1) * len(part) // (2 * size[0])
        columns = (2 * np.arange(size[1]) + 1) * part.shape[1] // (2 * size[1])
        assert np.array_equal(mask, part[np.ix_(rows, columns[::-1] if flip else columns)])


@pytest.mark.parametrize("annotation", TASKS)
@pytest.mark.parametrize("place", ["device", "host", "disk"])
def test_batches_reach_the_device_without_reading_from_it(annotation, place):
    """A meta tensor has no values, and cannot be combined with one that stayed on the host."""
    data, workload = data_and_workload(annotation, crop=0.5)
    pipeline = pipeline_for(data, workload, SIZE, Recipe(channels_last=True), META)
    pipeline.decoded.move_to(place)
    ((batch,),) = pipeline.steps(0, 1)
    assert {tensor.device.type for tensor in batch.tensors()} == {"meta"}
    images = batch.content["images"]
    assert (images.shape, images.dtype) == ((4, 3, *SIZE), torch.uint8)
    assert images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.gpu
@pytest.mark.parametrize("annotation", TASKS)
@pytest.mark.parametrize("place", ["device", "host", "disk"])
def test_a_gpu_gets_the_batches_of_the_cpu_pinned_and_without_waiting(annotation, place):
    data, workload = data_and_workload(annotation, crop=0.3)
    pipeline = pipeline_for(data, workload, SIZE, None, GPU)
    pipeline.decoded.move_to(place)
    expected = contents(pipeline_for(data, workload, SIZE), 20)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = contents(pipeline, 20)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert pipeline.pinned
    assert_same(found, expected, levels=1)


@pytest.mark.parametrize(
    ("gpu", "gpu_free", "host", "place"),
    [
        ("A100", 40, 8, "device"),
        ("A100", 19, 20, "host"),
        ("A100", 19, 19, "disk"),
        ("GH200", 19, 20, "device"),
    ],
)
def test_data_goes_where_it_takes_at_most_half(monkeypatch, gpu, gpu_free, host, place):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: f"NVIDIA {gpu}")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_free, 80))
    monkeypatch.setattr(decoded_input, "usable_memory", lambda: host)
    assert decoded_input.place_for(10, GPU) == place


def test_loader_workers_change_no_pixel():
    data, workload = data_and_workload("labels", crop=0.3)

    def load(workers):
        pipeline = pipeline_for(data, workload, SIZE, Recipe(base="stock", loader_workers=workers))
        scored = [batch.content for batch in pipeline.for_evaluation(evaluation_plans(3, 2, 0, 1))]
        return contents(pipeline) + scored

    assert len(load(0)) == 4 + 2
    assert_same(load(0), load(2))


def test_the_workers_go_from_warm_up_into_training_without_a_new_start(monkeypatch):
    data, workload = data_and_workload("labels", crop=0.3)
    pipeline = pipeline_for(data, workload, SIZE, Recipe(base="stock", loader_workers=2))
    expected = contents(pipeline)
    assert len(list(pipeline.lead_in(4))) == 4  # as many as the workers' queues hold
    monkeypatch.setattr(pipeline.source, "batches", None)
    assert_same(contents(pipeline), expected)


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        ({"image_size": 12}, (12, 12)),
        ({"image_size": 12, "crop": 0.125}, (16, 16)),  # the average crop keeps 9/16 of the area
        ({"image_size": 224, "crop": 0.08}, (24, 32)),
    ],
)
def test_images_are_stored_no_larger_than_they_are_or_need_be(settings, stored):
    data = pictures()
    data.prepare()
    assert decoded_for(Workload(**RESNET | settings), Recipe(), data.store).size == stored


def test_data_over_the_budget_stays_encoded():
    data, workload = data_and_workload("labels", image_size=20)
    data.prepare()
    gigabytes = 80 * 20 * 20 * 3 / 1e9
    assert decoded_for(workload, Recipe(decoded_gb=gigabytes * 1.001), data.store)
    over = Recipe(decoded_gb=gigabytes * 0.999)
    assert decoded_for(workload, over, data.store) is None
    with pytest.raises(InputError, match=r"decoded_gb: 'x' takes 9.6e-05 GB decoded"):
        decoded_for(workload, Recipe(input="decoded", decoded_gb=0), data.store)
    assert contents(pipeline_for(data, workload, (20, 20), over))[0]["images"].shape[2] == 20


@pytest.mark.parametrize("cores", [1, 3])
def test_decoding_keeps_the_order_and_mends_a_cut_file(monkeypatch, cores):
    monkeypatch.setattr(parallel, "usable_cores", lambda: cores)
    data, workload = data_and_workload("labels", image_size=64)
    data.prepare()
    decoded, split = decoded_for(workload, Recipe(), data.store), Split(data.store, "train")
    files = sorted(Path("set/train").rglob("*.png"), key=lambda path: path.name)
    assert split.labels(np.arange(80)).tolist() == [0] * 39 + [1] * 41
    for _ in range(2):
        assert not decoded.is_written()
        write_decoded(decoded)
        written = decoded.folder / "images"
        assert written.read_bytes() == b"".join(Image.open(file).tobytes() for file in files)
        written.write_bytes(b"cut")


def test_more_than_255_classes_survive_decoding():
    mask = np.arange(400, dtype=np.uint16).reshape(20, 20)
    for split in ("train", "val"):
        made_up.save(f"set/images/{split}/a.png", made_up.noise(0, 20, 20))
        made_up.save(f"set/masks/{split}/a.png", mask)
    workload = Workload(task="segmentation", model="x", dataset="x", batch_size=1, flip=False)
    pipeline = pipeline_for(source("set", "masks", ignore_label=399), workload, (20, 20))
    assert contents(pipeline, 1)[0]["masks"].ravel().tolist() == [
        *range(399),
        IGNORED_PIXEL,
    ]


def test_no_room_to_decode_is_named(monkeypatch):
    data, workload = data_and_workload("labels")
    data.prepare()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(InputError, match=r"'decoded_gb'.*Make room"):
        write_decoded(decoded_for(workload, Recipe(), data.store))


def test_a_small_dev_shm_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    require_shared_memory(0, 256, (224, 224), Path())
    with pytest.raises(InputError, match=r"has 67 MB free.*--shm-size"):
        require_shared_memory(8, 256, (224, 224), Path())
