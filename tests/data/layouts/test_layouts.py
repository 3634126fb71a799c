import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from exports import BOXES, counts, prepared, write_voc
from made_up import class_folders, noise, save, source
from timetrial.common.errors import InputError
from timetrial.data.store.images import IGNORED_PIXEL
from timetrial.data.store.pixels import open_image, rgb

PETS = {"cat": 3, "dog": 2}


def write_coco(root, boxes=BOXES):
    ids = {"train": {"cat": 0, "dog": 7}, "val": {"dog": 1}}  # gaps, from 0, and not the same
    for split, images in boxes.items():
        for name in images:
            save(f"{root}/{split}/{name}.png", noise(ord(name)))
        document = {
            "images": [
                {"id": n, "file_name": f"{n}.png", "width": 32, "height": 24} for n in images
            ],
            "categories": [{"id": number, "name": name} for name, number in ids[split].items()],
            "annotations": [
                {"image_id": n, "category_id": ids[split][name], "bbox": [x, y, x2 - x, y2 - y]}
                for n, objects in images.items()
                for name, x, y, x2, y2 in objects
            ],
        }
        save(f"{root}/{split}/_annotations.coco.json", document)


def write_masks(root, values, images="images/{}", masks="masks/{}", convert=lambda mask: mask):
    mask = np.resize(np.array(values, np.uint8), (24, 32))
    for number, split in enumerate(["train", "train", "val"]):
        save(Path(root, images.format(split), f"{number}.png"), noise(number))
        path = save(Path(root, masks.format(split), f"{number}.png"), mask)
        convert(Image.fromarray(mask)).save(path)


@pytest.mark.parametrize(
    "names", [("train", "val"), ("Train", "Valid"), ("training", "validation"), ("train", "test")]
)
@pytest.mark.parametrize("wrapper", ["", "export"])
def test_splits_are_found_under_their_usual_names(names, wrapper):
    class_folders(Path("set", wrapper), {names[0]: PETS, names[1]: {"dog": 1}})
    manifest, _, val = prepared("set", "labels")
    assert (counts(manifest), manifest.classes) == ([5, 1], ["cat", "dog"])
    assert val.sample(0).label == 1  # although "cat" is missing from this split


def test_clutter_is_neither_sample_nor_class():
    class_folders("set", {"train": PETS, "val": PETS})
    clean = source("set", "labels").prepare()
    for name in (".DS_Store", "train/cat/._cat0.png", "train/cat/Thumbs.db"):
        save(f"set/{name}", "clutter")
    for name in ("__MACOSX/train/cat/x.png", "train/.ipynb_checkpoints/x.png"):
        save(f"set/{name}", noise(0))
    assert source("set", "labels").prepare() == clean


def test_without_splits_a_seeded_one_is_made_and_reported():
    classes = {"": {"apple": 5, "train": 5}}  # a class, not a split
    first, second = (source(class_folders(r, classes), "labels").prepare() for r in ("a", "b"))
    assert (counts(first), first.classes) == ([8, 2], ["apple", "train"])
    assert "seeded 20%" in first.facts.notes[0]
    assert first.data_hash == second.data_hash


def test_a_broken_image_is_skipped_and_listed():
    class_folders("set", {"train": PETS, "test": PETS})
    cut = Path("set/test/cat/cat0.png")
    cut.write_bytes(cut.read_bytes()[:200])
    save("set/train/dog/page.jpg", "<html>")
    manifest = source("set", "labels").prepare()
    assert counts(manifest) == [5, 4]
    assert [split.skipped for split in manifest.facts.splits.values()] == [1, 1]
    assert {problem.file for problem in manifest.skipped} == {
        "test/cat/cat0.png",
        "train/dog/page.jpg",
    }


def test_a_store_is_made_once_and_follows_the_data():
    class_folders("set", {"train": PETS, "val": PETS})
    first = source("set", "labels")
    original = first.prepare()
    assert source("set", "labels").manifest() == original
    os.utime("set/train/cat/cat0.png", (0, 0))
    assert source("set", "labels").manifest() is None
    assert source("set", "labels").prepare().data_hash == original.data_hash
    shutil.move("set/train/cat/cat0.png", "set/train/dog")
    assert source("set", "labels").prepare().data_hash != original.data_hash
    assert len(list(first.store.parent.glob("*/"))) == 1


def test_coco_and_voc_give_the_same_store():
    write_coco("coco")
    write_voc("voc")
    manifest, train, val = prepared("coco", "boxes")
    assert manifest.classes == ["cat", "dog"]
    assert train.objects(0).boxes.tolist() == [[1.5, 2, 11, 12], [4, 4, 20, 9]]
    assert (train.objects(0).labels.tolist(), val.objects(0).labels.tolist()) == ([0, 1], [1])
    assert train.objects(1).boxes.shape == (0, 4)
    assert source("voc", "boxes").prepare().data_hash == manifest.data_hash


def test_empty_boxes_are_dropped_and_long_ones_clamped():
    odd = [("cat", 5, 5, 5, 9), ("cat", -2, 3, 40, 9), ("cat", 50, 3, 60, 9)]
    write_coco("coco", BOXES | {"train": {"a": odd}})
    manifest, train, _ = prepared("coco", "boxes")
    assert train.objects(0).boxes.tolist() == [[0, 3, 32, 9]]
    assert [repair.file for repair in manifest.repaired] == ["train/a.png"] * 3
    assert manifest.facts.notes == ["Boxes dropped as empty: 2; clamped to the image: 1."]


def test_cut_off_coco_json_is_named():
    write_coco("coco")
    save("coco/val/_annotations.coco.json", '{"images": [{"id": 1')
    with pytest.raises(InputError, match=r"datasets.mine: val/_annotations.coco.json is not valid"):
        source("coco", "boxes").prepare()


def test_coco_names_are_trimmed_and_must_exist():
    write_coco("coco")
    file = Path("coco/val/_annotations.coco.json")
    save(file, file.read_text().replace('"dog"', '" dog "'))
    assert source("coco", "boxes").prepare().classes == ["cat", "dog"]
    save(file, file.read_text().replace('" dog "', "null"))
    with pytest.raises(InputError, match="category 1 has no name"):
        source("coco", "boxes").prepare()


def test_an_image_in_both_splits_is_refused():
    write_voc("voc")
    save("voc/ImageSets/Main/val.txt", "a\nc")
    with pytest.raises(InputError, match="'a' is listed for both train and val"):
        source("voc", "boxes").prepare()


@pytest.mark.parametrize(("stored", "turned"), [((32, 24), True), ((24, 32), False)])
def test_exif_rotation_follows_the_size_in_the_annotation(stored, turned):
    write_coco("coco")
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(noise(0, *stored)).save("coco/train/a.png", exif=exif)
    _, train, _ = prepared("coco", "boxes")
    expected = np.rot90(noise(0, *stored), -1) if turned else noise(0, *stored)
    assert np.array_equal(train.sample(0).image, expected)


def test_images_of_another_size_than_annotated_are_refused():
    write_coco("coco")
    save("coco/val/c.png", noise(0, 48, 64))
    with pytest.raises(InputError, match="is 64×48, but its annotation is for 32×24"):
        source("coco", "boxes").prepare()


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}", "annotations/{}"),
        ("{}", "{}annot"),
        ("{}/img", "{}/Masks"),
        ("{}", "{}_labels"),
    ],
)
def test_masks_are_paired_with_their_images(images, masks):
    write_masks("set", [0, 1], images, masks)
    manifest, _, val = prepared("set", "masks")
    assert counts(manifest) == [2, 1]
    assert np.array_equal(val.sample(0).image, noise(2))


def with_palette(mask):
    mask.putpalette(np.random.RandomState(0).randint(0, 256, 768).astype(np.uint8).tobytes())
    return mask


@pytest.mark.parametrize("convert", [lambda mask: mask, with_palette, lambda m: m.convert("RGB")])
@pytest.mark.parametrize(
    ("values", "ignore_label", "read_as"),
    [
        ([0, 1, 255], None, [0, 1, IGNORED_PIXEL]),
        ([0, 255], None, [0, 1]),
        ([0, 1, 150], 0, [IGNORED_PIXEL, 0, 1]),
        ([0, 10, 11], 11, [0, 1, IGNORED_PIXEL]),
    ],
)
def test_mask_values_become_classes(values, ignore_label, read_as, convert):
    write_masks("set", values, convert=convert)
    manifest, train, _ = prepared("set", "masks", ignore_label=ignore_label)
    assert train.sample(0).mask[0, : len(values)].tolist() == read_as
    assert manifest.facts.classes == 2


@pytest.mark.parametrize("stray", [[0, 128, 255], [0, 1]])
def test_one_odd_mask_does_not_turn_the_foreground_into_ignore(stray):
    write_masks("set", [0, 255])
    save("set/masks/train/1.png", np.resize(np.array(stray, np.uint8), (24, 32)))
    with pytest.raises(InputError, match=r"look black and white, but masks/train/1\.png"):
        source("set", "masks").prepare()


def test_split_folders_are_not_taken_for_classes():
    class_folders("set", {"images": {"train": 3, "val": 2}})
    with pytest.raises(InputError, match="images but no labels"):
        source("set", "labels").prepare()


def test_unlabelled_validation_images_are_not_a_new_class():
    class_folders("set", {"train": PETS, "val": {"images": 2}})
    with pytest.raises(InputError, match=r"no validation class \('images'"):
        source("set", "labels").prepare()


def test_doubled_split_folders_are_not_classes():
    class_folders("set", {"seg_train/seg_train": PETS, "seg_test/seg_test": PETS})
    assert source("set", "labels").prepare().classes == ["cat", "dog"]


def test_voc_trains_on_trainval_where_there_is_no_train_list():
    write_voc("voc")
    Path("voc/ImageSets/Main/train.txt").rename("voc/ImageSets/Main/trainval.txt")
    Path("voc/ImageSets/Main/val.txt").rename("voc/ImageSets/Main/test.txt")
    assert counts(source("voc", "boxes").prepare()) == [2, 1]


def test_one_coco_file_keeps_the_splits_of_the_image_folders():
    names = ["train/a.png", "val/b.png", "val/c.png"]
    for name in names:
        save(f"set/{name}", noise(0))
    images = [{"id": name, "file_name": name} for name in names]
    save("set/all.json", {"images": images, "categories": [{"id": 1, "name": "cat"}]})
    assert counts(source("set", "boxes").prepare()) == [1, 2]


def test_colour_masks_are_refused():
    write_masks("set", [0, 1], convert=lambda mask: with_palette(mask).convert("RGB"))
    with pytest.raises(InputError, match=r"the mask masks/train/0\.png has colours"):
        source("set", "masks").prepare()


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (8, 8), 77), "PNG", (77, 77, 77)),
        (Image.new("I;16", (8, 8), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("RGBA", (8, 8), (1, 2, 3, 200)), "PNG", (1, 2, 3)),
        (Image.new("RGB", (8, 8), (0, 51, 255)).convert("P"), "PNG", (0, 51, 255)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
    ],
)
def test_every_mode_decodes_to_the_right_rgb(image, format, colour):
    image.save(encoded := io.BytesIO(), format)
    assert rgb(open_image(encoded.getvalue()), apply_exif=True).getpixel((0, 0)) == colour


def test_a_folder_with_masks_is_not_taken_for_class_folders():
    write_masks("set", [0, 1])
    with pytest.raises(
        InputError, match=r"workloads.w.task: .* has masks. Did you mean 'segmentation'"
    ):
        source("set", "labels").require_fit("w")


def test_a_mistyped_folder_gets_a_suggestion():
    Path("smears").mkdir()
    with pytest.raises(InputError, match=r"datasets.mine.path: .* smaers. Did you mean 'smears'"):
        source("smaers", "labels").require_fit("w")
