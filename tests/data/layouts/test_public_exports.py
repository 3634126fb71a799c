"""The forms of public datasets and of common tools, on files that the tests make."""

import json
import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pycocotools import mask as reference
from pycocotools.coco import COCO

import exports
from examples import jsonl, made_up_examples, source_for, tiny
from exports import counts, prepared, voc_object
from made_up import noise, save, source
from texts import GPT
from timetrial.common.errors import InputError
from timetrial.common.text_files import as_text
from timetrial.data.layouts._shared import folder as folder_module
from timetrial.data.store.images import IGNORED_PIXEL

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools
TRIANGLE = [8, 4, 32, 4, 20, 24]


def images(*names):
    for seed, name in enumerate(names):
        save(f"d/{name}", noise(seed, 32, 48))


def oxford_pets():
    lists = {"trainval": (1, 2, 3), "test": (4, 5)}
    for split, numbers in lists.items():
        rows = [(f"{b}_{n}", k) for k, b in enumerate(["Tabby", "big_hound"], 1) for n in numbers]
        save(
            f"d/annotations/{split}.txt",
            "#Image ID\n" + "".join(f"{n} {k} {k} 1\n" for n, k in rows),
        )
        for name, _ in rows:
            save(f"d/images/{name}.jpg", noise(len(name), 32, 48))
            save(f"d/annotations/trimaps/{name}.png", noise(0, 32, 48)[..., 0] % 3 + 1)


def pets_with_spare_masks(name="trimaps"):
    oxford_pets()
    shutil.copytree("d/annotations/trimaps", f"d/{name}")


def tiny_imagenet():
    images(*(f"train/{c}/images/{c}_{n}.JPEG" for c in ("n01", "n02") for n in range(3)))
    images(*(f"{split}/images/{split}_{n}.JPEG" for split in ("val", "test") for n in range(4)))
    for name in ("n01", "n02"):
        save(
            f"d/train/{name}/{name}_boxes.txt",
            "".join(f"{name}_{n}.JPEG\t{n}\t1\t9\t9\n" for n in range(3)),
        )
    save(
        "d/val/val_annotations.txt",
        "".join(f"val_{n}.JPEG\tn0{n % 2 + 1}\t0\t0\t9\t9\n" for n in range(4)),
    )


def cityscapes():
    for number, split in enumerate(["train"] * 6 + ["val"] * 4):
        save(f"d/leftImg8bit/{split}/town/t_{number}_leftImg8bit.png", noise(number))
        mask = np.where(noise(number)[..., 0] < 99, 18, 255).astype(np.uint8)
        save(f"d/gtFine/{split}/town/t_{number}_gtFine_labelTrainIds.png", mask)


def with_split_lists():
    images(*(f"{name}/my {n}.png" for name in ("cat", "dog") for n in range(5)))
    for split, numbers in {"train": range(3), "val": (3, 4)}.items():
        lines = (
            f"{name}/my {n}.png {k}\r\n" for k, name in enumerate(["cat", "dog"]) for n in numbers
        )
        save(f"d/lists/{split}.txt", "".join(lines))


def in_file_names():
    for split, count in {"train": 3, "val": 2}.items():
        images(*(f"{split}/{name}.{n}.jpg" for name in ("cat", "dog") for n in range(count)))
    images("test1/1.jpg", "test1/00029b3a.jpg", "test1/0a2c.jpg")


def each_split():
    for split, count in {"train": 6, "test": 4}.items():
        images(*(f"{split}/{split}{n}.png" for n in range(count)))
        yield split, [(f"{split}{n}.png", n % 2) for n in range(count)]


def hugging_face(kind):
    for split, found in each_split():
        rows = [
            {"file_name": name, "objects": {"bbox": [[8, 4, 24, 20]], "category": [k]}}
            if "boxes" in kind
            else {"file_name": name, "label": k, "caption": name * 2}
            for name, k in found
        ]
        if "csv" in kind:
            pd.DataFrame(rows).to_csv(f"d/{split}/metadata.csv", index=False)
        else:
            jsonl(f"d/{split}/metadata.jsonl", rows)


def label_studio(kind, *, minimal=False):
    size = {"original_width": 48, "original_height": 32}
    shapes = {  # a rectangle that is turned by a right angle about its first corner
        "rectanglelabels": {
            "x": 200 / 3,
            "y": 12.5,
            "width": 125 / 3,
            "height": 75,
            "rotation": 90,
        },
        "polygonlabels": {"points": (np.reshape(TRIANGLE, (3, 2)) / [0.48, 0.32]).tolist()},
        "choices": {},
    }
    for split, found in each_split():
        tasks = []
        for name, k in found:
            value, data = (
                shapes[kind] | {kind: ["ab"[k]]},
                {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            )
            done = [{"result": [size | {"value": value}]}, {"was_cancelled": True, "result": []}]
            short = {"choice": "ab"[k]} if kind == "choices" else {"label": [size | value]}
            tasks.append(
                data | short | {"annotation_id": 1}
                if minimal
                else {"annotations": done, "data": data}
            )
        save(f"d/{split}.json", json.dumps(tasks))


def open_images():
    for split, found in each_split():
        rows = (f"{name[:-4]},x,/m/0{k},1,{8 / 48},{32 / 48},0.125,0.75,0\n" for name, k in found)
        save(
            f"d/{split}-bbox.csv",
            "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n" + "".join(rows),
        )


def labelme_with_shapes_last():
    for split, found in each_split():
        for name, k in found:
            shape = {"label": "ab"[k], "points": np.reshape(TRIANGLE, (3, 2)).tolist()}
            save(f"d/{split}/{name[:-4]}.json", {"imageData": "A" * 40_000, "shapes": [shape]})


def coco(*outlines):
    for split, found in each_split():
        shapes = [
            {"id": n, "image_id": n, "category_id": k, "bbox": [8, 4, 24, 20]}
            | {"segmentation": outlines[n % len(outlines)] if outlines else [TRIANGLE]}
            for n, (_, k) in enumerate(found)
        ]
        document = {
            "info": {"about": "" if outlines else "x" * 2**20},
            "annotations": shapes,
            "categories": [{"id": k, "name": "ab"[k]} for k in range(2)],
            "images": [{"id": n, "file_name": name} for n, (name, _) in enumerate(found)],
        }
        save(f"d/{split}/labels.json", document)


def create_ml():
    box = {"x": 20, "y": 14, "width": 24, "height": 20}
    for split, found in each_split():
        entries = [
            {"image": name, "annotations": [{"label": "ab"[k], "coordinates": box}]}
            for name, k in found
        ]
        save(f"d/{split}/labels.json", json.dumps(entries))


def yolo_polygons():
    shares = " ".join(map(str, (np.reshape(TRIANGLE, (3, 2)) / [48, 32]).ravel()))
    for split, found in each_split():
        for name, k in found:
            save(f"d/{split}/{name[:-4]}.txt", f"{k} {shares}\n")


def tsv_with_a_stray_quote():
    for split, found in each_split():
        comments = {name: '"odd' if "1" in name else "odd" for name, _ in found}
        rows = (f"{name}\t{k}\t{comments[name]}\n" for name, k in found)
        save(f"d/{split}.tsv", "image\tlabel\tcomment\n" + "".join(rows))


FORMS = {  # each has 6 training and 4 validation images
    "pets, breeds": (oxford_pets, "labels", 2),
    "pets, masks": (oxford_pets, "masks", 3),
    "pets with spare masks, breeds": (pets_with_spare_masks, "labels", 2),
    "pets with spare masks, masks": (pets_with_spare_masks, "masks", 3),
    "tiny imagenet": (tiny_imagenet, "labels", 2),
    "cityscapes": (cityscapes, "masks", 19),
    "split lists": (with_split_lists, "labels", 2),
    "file names": (in_file_names, "labels", 2),
    "stray quote": (tsv_with_a_stray_quote, "labels", 2),
    "hub jsonl labels": (lambda: hugging_face("jsonl"), "labels", 2),
    "hub jsonl boxes": (lambda: hugging_face("jsonl boxes"), "boxes", 2),
    "hub csv boxes": (lambda: hugging_face("csv boxes"), "boxes", 2),
    "studio boxes": (lambda: label_studio("rectanglelabels"), "boxes", 2),
    "studio minimal boxes": (lambda: label_studio("rectanglelabels", minimal=True), "boxes", 2),
    "studio choices": (lambda: label_studio("choices"), "labels", 2),
    "studio minimal choices": (lambda: label_studio("choices", minimal=True), "labels", 2),
    "studio polygons": (lambda: label_studio("polygonlabels"), "masks", 3),
    "open images": (open_images, "boxes", 2),
    "labelme": (labelme_with_shapes_last, "boxes", 2),
    "create ml": (create_ml, "boxes", 2),
    "coco boxes": (coco, "boxes", 2),
    "coco polygons": (coco, "masks", 3),
    "yolo polygons": (yolo_polygons, "masks", 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_with_no_key_but_its_path(form):
    write, annotation, classes = FORMS[form]
    write()
    source("d", annotation).require_fit("w")
    manifest, train, _ = prepared("d", annotation)
    assert (counts(manifest), manifest.facts.classes) == ([6, 4], classes)
    if annotation == "boxes":
        assert train.objects(0).boxes.tolist() == [pytest.approx([8, 4, 32, 24], abs=0.01)]
    if "polygons" in form:
        expected = reference.decode(reference.frPyObjects([TRIANGLE], 32, 48))[..., 0]
        assert np.array_equal(train.sample(1).mask, 2 * expected)
    if form == "cityscapes":
        assert set(np.unique(train.sample(0).mask)) == {18, IGNORED_PIXEL}


@pytest.mark.parametrize("form", ["studio boxes", "studio minimal choices", "create ml"])
def test_a_list_that_is_too_large_to_parse_whole_is_recognised_by_its_first_entries(
    form, monkeypatch
):
    write, annotation, _ = FORMS[form]
    write()
    smallest = min(file.stat().st_size for file in Path("d").rglob("*.json"))
    monkeypatch.setattr(folder_module, "LARGEST_PARSED", smallest - 10)
    assert counts(prepared("d", annotation)[0]) == [6, 4]


def test_the_background_that_labelme_lists_in_coco_is_no_class_of_boxes():
    coco()
    for file in Path("d").rglob("labels.json"):
        document = json.loads(file.read_text())
        document["categories"].append({"id": 9, "name": "_background_", "supercategory": None})
        save(file, document)
    assert prepared("d", "boxes")[0].classes == ["a", "b"]
    assert prepared("d", "masks")[0].class_names == ["_background_", "a", "b"]


@pytest.mark.parametrize(
    ("form", "file"),
    [
        ("studio boxes", "train.json"),
        ("hub jsonl labels", "train/metadata.jsonl"),
        ("open images", "train-bbox.csv"),
    ],
)
def test_unusable_training_labels_do_not_make_the_test_split_the_training_data(form, file):
    write, annotation, _ = FORMS[form]
    write()
    save(f"d/{file}", "")
    with pytest.raises(InputError, match=f"{file} gives no training image a label"):
        prepared("d", annotation)
    assert counts(prepared("d", annotation, label_files=["test*", "test/*"])[0]) == [3, 1]


@pytest.mark.parametrize(
    ("form", "file", "pattern", "saved"),
    [
        ("hub jsonl labels", "train/metadata.jsonl", r'(?<="label": )(\d)', r"\1.0"),
        ("hub jsonl boxes", "train/metadata.jsonl", r'(?<="category": \[)(\d)', r"\1.0"),
        ("hub csv boxes", "train/metadata.csv", "file_name,objects", "File name,Objects"),
        ("tiny imagenet", "val/val_annotations.txt", r"(\S+)", r'"\1"'),
    ],
)
def test_a_file_that_another_program_saved_again_gives_the_same_data(form, file, pattern, saved):
    write, annotation, _ = FORMS[form]
    write()
    clean, path = prepared("d", annotation)[0], Path("d", file)
    text, changes = re.subn(pattern, saved, path.read_text())
    path.write_text(text)
    assert changes
    assert prepared("d", annotation)[0].data_hash == clean.data_hash


def test_both_kinds_of_run_length_mask_are_drawn():
    pixels = np.asfortranarray(noise(0, 32, 48)[..., 0] < 50).astype(np.uint8)
    packed = reference.encode(pixels)
    edges = np.flatnonzero(np.diff([0, *pixels.ravel("F"), 2]))
    runs = np.diff([0, *edges]).tolist()
    coco(packed | {"counts": packed["counts"].decode()}, packed | {"counts": runs})
    train = prepared("d", "masks")[1]
    for index in range(2):
        assert np.array_equal(train.sample(index).mask, pixels * (index + 1))


def test_masks_of_real_polygons_equal_those_of_pycocotools(samples):
    manifest, *splits = prepared(samples / "tiny_coco", "masks")
    for name, split in zip(("train", "val"), splits, strict=True):
        truth = COCO(samples / f"tiny_coco/annotations/instances_{name}2017.json")
        assert len(split) == len(truth.imgs) == 50
        for index, image in enumerate(sorted(truth.imgs.values(), key=lambda i: i["file_name"])):
            expected = np.zeros((image["height"], image["width"]), int)
            for each in sorted(
                truth.imgToAnns[image["id"]], key=lambda a: -int(truth.annToMask(a).sum())
            ):
                number = manifest.class_names.index(truth.cats[each["category_id"]]["name"])
                expected[truth.annToMask(each) > 0] = number
            assert np.array_equal(split.sample(index).mask, expected)


def test_labelmes_own_voc_export_is_read_despite_its_pictures_of_the_labels():
    for name in "abc":
        images(f"JPEGImages/{name}.jpg", f"AnnotationsVisualization/{name}.jpg")
        save(
            f"d/Annotations/{name}.xml", f"<annotation>{voc_object('cat', 1, 1, 9, 9)}</annotation>"
        )
        save(f"d/SegmentationClassPNG/{name}.png", noise(0, 32, 48)[..., 0] % 2)
    assert counts(prepared("d", "boxes")[0]) == counts(prepared("d", "masks")[0]) == [2, 1]


def test_the_summary_names_what_was_read_and_what_was_not():
    with_split_lists()
    for name in ("README.txt", "more_labels.mat"):
        save(f"d/{name}", "x")
    manifest = prepared("d", "labels")[0]
    assert (manifest.read, manifest.not_read) == (
        "lists/train.txt, lists/val.txt",
        "more_labels.mat",
    )


def test_names_are_no_classes_beside_a_file_that_could_hold_the_real_ones():
    in_file_names()
    save("d/labels.xlsx", "x")
    with pytest.raises(InputError, match=r"labels\.xlsx is none of these"):
        prepared("d", "labels")


def test_the_parts_of_a_dataset_are_not_offered_as_classes():
    images("gtFine/a_other.png", "gtFine/b_other.png", "leftImg8bit/a.png", "leftImg8bit/b.png")
    with pytest.raises(InputError, match="no labels"):
        source("d", "masks").require_fit("w")


@pytest.mark.parametrize("name", ["trimaps", "old/trimaps", "backup", "masks"])
@pytest.mark.parametrize("annotation", ["masks", "labels"])
def test_a_spare_folder_of_masks_changes_nothing(name, annotation):
    oxford_pets()
    clean = prepared("d", annotation)[0]
    pets_with_spare_masks(name)
    manifest = prepared("d", annotation)[0]
    assert (manifest.data_hash, manifest.skipped) == (clean.data_hash, [])
    if annotation == "masks" and name != "masks":
        assert f"{name}/ looks like a spare copy" in manifest.facts.notes[-1]


def test_two_different_masks_for_an_image_are_named():
    pets_with_spare_masks("masks")
    save("d/masks/Tabby_1.png", noise(1, 32, 48)[..., 0] % 3 + 1)
    with pytest.raises(InputError, match=r"two masks, annotations/trimaps/Tabby_1\.png and masks/"):
        prepared("d", "masks")


def test_masks_are_never_trained_on_in_place_of_photographs():
    for number in range(4):
        save(f"d/photos/{number}.jpg", noise(number))
        save(f"d/drawn/{number}.png", noise(number)[..., 0] % 3)
        box = voc_object("cat", 1, 1, 9, 9)
        save(f"d/drawn/{number}.xml", f"<annotation>{box}</annotation>")
    with pytest.raises(InputError, match=r"like masks, such as drawn/0.png, and leave out 4 photo"):
        prepared("d", "boxes")
    shutil.rmtree("d/photos")
    assert counts(prepared("d", "boxes")[0]) == [3, 1]


def test_images_and_their_masks_are_not_two_classes():
    for number in range(4):
        save(f"d/images/{number}.jpg", noise(number))
        save(f"d/trimaps/{number}.png", noise(number)[..., 0] % 3)
    with pytest.raises(InputError, match="no labels"):
        prepared("d", "labels")


def test_a_large_table_is_not_passed_over_for_a_few_notes():
    save("d/notes.txt", "to do " * 50)
    jsonl("d/corpus.jsonl", [{"text": f"cat {n} sat on a mat"} for n in range(400)])
    with pytest.raises(InputError, match=r"corpus\.jsonl is much larger .* `format: table`"):
        source_for(GPT, "d")
    assert source_for(GPT, "d", format="table").prepare().facts.layout == "jsonl"


def test_a_large_vocabulary_beside_the_corpus_needs_no_setting():
    save("d/input.txt", "to be or not to be\n" * 400)
    save("d/encoder.json", {f"word{n}": n for n in range(20_000)})
    assert source_for(GPT, "d").prepare().facts.layout == "text"


def test_a_stray_text_file_is_not_taken_for_the_corpus():
    save("d/notes.txt", "to do " * 500)
    for split, count in {"train": 40, "test": 20}.items():
        jsonl(f"d/{split}.jsonl", [{"text": "a cat sat on a mat"}] * count)
    notes = " ".join(source_for(GPT, "d").prepare().facts.notes)
    assert "40 training and 20 validation documents" in notes and "notes.txt" in notes


def damaged(text, dice):
    """Cut, repeat or replace a piece, with what breaks parsers or changes a value's type."""
    start = dice.randrange(len(text))
    end = start + dice.choice([0, 1, 1, 3, 9, 40])
    pieces = [
        "",
        '"',
        "\n",
        ",",
        "\t",
        "null",
        "[]",
        "{}",
        "-1",
        "1e999",
        "NaN",
        "\0",
        text[start:end] * 2,
    ]
    if dice.random() < 0.5 and (
        values := list(re.finditer(r'(?<=: )("[^"]*"|[\d.]+|\[[^][]*\])', text))
    ):
        start, end = dice.choice(values).span()
        pieces = [
            "null",
            "[]",
            "{}",
            '""',
            '"x"',
            "0",
            "-1",
            "1e999",
            "true",
            "[[]]",
            "[null]",
            "1e12",
        ]
    return text[:start] + dice.choice(pieces) + text[end:]


def assert_results_or_clear_errors(folder, prepare, tries):
    dice = random.Random(0)
    files = sorted(
        p
        for p in Path(folder).rglob("*")
        if p.suffix in (".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml")
    )
    for file in dice.choices(files, k=tries) if files else ():
        whole = file.read_bytes()
        file.write_text(damaged(as_text(whole).replace("x" * 2**20, "") + " ", dice))
        try:
            assert prepare().facts.splits["train"].samples > 0
        except InputError as error:
            assert "Traceback" not in str(error)
        file.write_bytes(whole)
        shutil.rmtree("data", ignore_errors=True)


FUZZ_TRIES = int(os.environ.get("TIMETRIAL_FUZZ_TRIES", 12))


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_export_gives_a_result_or_a_clear_error(form):
    write, annotation, _ = FORMS[form]
    write()
    assert_results_or_clear_errors("d", lambda: source("d", annotation).prepare(), FUZZ_TRIES)


@pytest.mark.parametrize(
    "task", ["question-answering", "causal-lm", "text-classification", "speech-recognition"]
)
def test_damaged_examples_give_a_result_or_a_clear_error(task):
    settings, folder = tiny(task), made_up_examples(task, 10)
    assert_results_or_clear_errors(
        folder, lambda: source_for(settings, folder).prepare(), FUZZ_TRIES
    )


@pytest.mark.parametrize("number", range(len(exports.FORMS)))
def test_a_damaged_export_of_boxes_gives_a_result_or_a_clear_error(number):
    list(exports.FORMS)[number](exports.random_scenes(0))
    assert_results_or_clear_errors("d", lambda: source("d", "boxes").prepare(), FUZZ_TRIES // 4)
