"""The two input paths: files decoded per sample, and pixels decoded ahead."""

import shutil
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import made_up
from feeding import CPU, feeder_for, steps_of
from made_up import RESNET, class_folders, scenes, source
from timetrial.data import parallel
from timetrial.data.store import IGNORED_PIXEL, Split
from timetrial.measure import decoded_input
from timetrial.measure.decoding import decoded_for
from timetrial.measure.file_input import require_shared_memory
from timetrial.measure.order import evaluation_orders, training_orders
from timetrial.measure.team import Team
from timetrial.study.errors import InputError
from timetrial.study.machine import usable_memory
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload
from timetrial.tasks.parts.batch_views import cut_masks, cut_one_by_one, cut_together, snapped
from timetrial.tasks.parts.views import random_windows

STOCK = Recipe(base="stock")
TASKS = {"labels": "classification", "boxes": "detection", "masks": "segmentation"}
SIZE = (48, 64)


def pictures():
    """80 for training, which is several processes' worth. Each is 24×32."""
    return source(class_folders("set", {"train": {"a": 39, "b": 41}, "val": {"a": 3}}), "labels")


def data_and_workload(annotation, **settings):
    workload = Workload(task=TASKS[annotation], model="x", dataset="x", batch_size=4, **settings)
    return pictures() if annotation == "labels" else scenes(annotation), workload


def contents(feeder, workload, count=4):
    return [batch.content for (batch,) in steps_of(feeder, workload, count)]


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
    decoded, files = (feeder_for(data, workload, SIZE, recipe) for recipe in (Recipe(), STOCK))
    assert decoded.decoded
    assert not files.decoded
    enlarged_by_torch = annotation == "labels"  # which rounds otherwise than Pillow
    assert_same(contents(decoded, workload), contents(files, workload), int(enlarged_by_torch))


def test_both_paths_crop_the_same_part():
    data, workload = data_and_workload("masks", crop=0.1)
    decoded, files = (
        contents(feeder_for(data, workload, SIZE, r), workload) for r in (None, STOCK)
    )
    for one, other in zip(decoded, files, strict=True):
        assert (one["masks"] == other["masks"]).float().mean() > 0.93
        assert (one["images"].float() - other["images"].float()).abs().mean() < 8
        assert set(one["masks"].unique().tolist()) <= {IGNORED_PIXEL, 0, 1}
        white = one["images"][:, 0] > 127
        assert (white == (one["masks"] == 1)).float().mean() > 0.97


def test_boxes_follow_the_decoded_crop():
    data, workload = data_and_workload("boxes", crop=0.5)
    for content in contents(feeder_for(data, workload, SIZE), workload, 10):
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
    cuts, _ = snapped(random_windows(Workload(**RESNET, crop=0.05), random.rand(6, 5)), stored)
    cuts = torch.from_numpy(cuts)
    together = cut_together(images, cuts, size)
    assert together.is_contiguous(memory_format=torch.channels_last)
    assert (together.int() - cut_one_by_one(pixels, range(6), cuts, size).int()).abs().max() <= 1

    masks = cut_masks(images[:, 0], cuts, size)
    for mask, image, (left, top, width, height, flip) in zip(masks, pixels, cuts, strict=True):
        part = image[top : top + height, left : left + width, 0]
        rows = (2 * np.arange(size[0]) + 1) * len(part) // (2 * size[0])
        columns = (2 * np.arange(size[1]) + 1) * part.shape[1] // (2 * size[1])
        assert np.array_equal(mask, part[np.ix_(rows, columns[::-1] if flip else columns)])


@pytest.mark.parametrize("annotation", TASKS)
@pytest.mark.parametrize("place", ["device", "host", "disk"])
def test_batches_reach_the_device_without_reading_from_it(annotation, place):
    """A meta tensor has no values, and cannot be combined with one that stayed on the host."""
    data, workload = data_and_workload(annotation, crop=0.5)
    feeder = feeder_for(data, workload, SIZE, team=CPU)
    feeder.device = torch.device("meta")
    feeder.decoded = decoded_input.DecodedInput(
        feeder.decoded.stored, feeder.splits["train"], workload, SIZE, Team(feeder.device)
    )
    feeder.decoded.settle(place)
    ((batch,),) = steps_of(feeder, workload, 1)
    assert {tensor.device.type for tensor in batch.tensors()} == {"meta"}
    images = batch.content["images"]
    assert (images.shape, images.dtype) == ((4, 3, *SIZE), torch.uint8)
    assert images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.gpu
@pytest.mark.parametrize("annotation", TASKS)
@pytest.mark.parametrize("place", ["device", "host", "disk"])
def test_a_gpu_gets_the_batches_of_the_cpu_pinned_and_without_waiting(annotation, place):
    data, workload = data_and_workload(annotation, crop=0.3)
    feeder = feeder_for(data, workload, SIZE, team=Team(torch.device("cuda", 0), cores=4))
    feeder.decoded.settle(place)
    expected = contents(feeder_for(data, workload, SIZE), workload, 20)
    orders = islice(training_orders(workload, len(feeder.splits["train"]), 0, 1), 20)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = [batch.content for batch in feeder.for_training(orders)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert feeder.pinned
    assert_same(found, expected, levels=1)


@pytest.mark.parametrize(
    ("gpu_free", "host", "place"), [(40, 8, "device"), (19, 20, "host"), (19, 19, "disk")]
)
def test_data_goes_where_it_takes_at_most_half(monkeypatch, gpu_free, host, place):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_free, 80))
    monkeypatch.setattr(decoded_input, "usable_memory", lambda: host)
    assert decoded_input.place_for(10, Team(torch.device("cuda"))) == place


def test_host_memory_is_what_the_container_or_slurm_allows(monkeypatch):
    made_up.save("cgroup/memory.max", "max\n")
    assert usable_memory(Path("cgroup")) > 2**30
    made_up.save("cgroup/memory.max", f"{2**29}\n")
    assert usable_memory(Path("cgroup")) == 2**29
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert usable_memory(Path("cgroup")) == 100 * 2**20


def test_loader_workers_change_no_pixel():
    data, workload = data_and_workload("labels", crop=0.3)

    def load(workers):
        feeder = feeder_for(data, workload, SIZE, Recipe(base="stock", loader_workers=workers))
        scored = [batch.content for batch in feeder.from_files(evaluation_orders(3, 2, 0, 1))]
        return contents(feeder, workload) + scored

    assert len(load(0)) == 4 + 2
    assert_same(load(0), load(2))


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
    assert (
        contents(feeder_for(data, workload, (20, 20), over), workload)[0]["images"].shape[2] == 20
    )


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
        decoded.write()
        written = decoded.folder / "images"
        assert written.read_bytes() == b"".join(Image.open(file).tobytes() for file in files)
        written.write_bytes(b"cut")


def test_more_than_255_classes_survive_decoding():
    mask = np.arange(400, dtype=np.uint16).reshape(20, 20)
    for split in ("train", "val"):
        made_up.save(f"set/images/{split}/a.png", made_up.noise(0, 20, 20))
        made_up.save(f"set/masks/{split}/a.png", mask)
    workload = Workload(task="segmentation", model="x", dataset="x", batch_size=1, flip=False)
    feeder = feeder_for(source("set", "masks", ignore_label=399), workload, (20, 20))
    assert contents(feeder, workload, 1)[0]["masks"].ravel().tolist() == [
        *range(399),
        IGNORED_PIXEL,
    ]


def test_no_room_to_decode_is_named(monkeypatch):
    data, workload = data_and_workload("labels")
    data.prepare()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(InputError, match=r"'decoded_gb'.*Make room"):
        decoded_for(workload, Recipe(), data.store).write()


def test_a_small_dev_shm_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    require_shared_memory(0, 256, (224, 224), Path())
    with pytest.raises(InputError, match=r"has 67 MB free.*--shm-size"):
        require_shared_memory(8, 256, (224, 224), Path())
