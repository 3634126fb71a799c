"""Datasets as labelling tools and people leave them."""

import base64
import io
import os
import re
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import exports
import made_up
from exports import counts, prepared, write_voc
from made_up import class_folders, noise, save, source
from timetrial.common.errors import InputError
from timetrial.data.fetch.archives import unpack
from timetrial.data.layouts import csv, yolo
from timetrial.data.layouts._shared.folder import scan
from timetrial.data.store.images import IGNORED_PIXEL
from timetrial.publish.sample_sheets import LINE, sample_sheet


def stored(found):
    arrays = (np.load(found.store / f"{split}.npz") for split in ("train", "val"))
    return [{name: values.tolist() for name, values in each.items()} for each in arrays]


@pytest.mark.parametrize("seed", range(6))
def test_the_same_boxes_give_the_same_store_in_every_form(seed):
    scenes, first = exports.random_scenes(seed), None
    for write, layout in exports.FORMS.items():
        shutil.rmtree("d", ignore_errors=True)
        write(scenes)
        manifest = (found := source("d", "boxes")).prepare()
        assert (manifest.facts.layout, manifest.skipped, manifest.repaired) == (layout, [], [])
        first = first or (manifest.data_hash, stored(found))
        assert (manifest.data_hash, stored(found)) == first, write.__name__
    train = [
        box
        for (split, _), (_, boxes) in sorted(scenes.items())
        if split == "train"
        for box in boxes
    ]
    assert [manifest.classes[label] for label in first[1][0]["box_labels"]] == [n for n, _ in train]
    assert first[1][0]["boxes"] == [list(corners) for _, corners in train]


@pytest.mark.parametrize("write", exports.FORMS)
def test_a_label_file_that_is_cut_off_is_never_read_wrongly(write):
    """It is refused, or every box that is read is right and each lost image is listed.

    A file of lines can also be cut so that it stays valid, which no reader can notice.
    """
    random, corners = np.random.RandomState(0), [2.0, 3.0, 20.0, 21.0]
    scenes = {key: ((24, 32), [("no", tuple(corners))]) for key in exports.random_scenes(0)}
    write(scenes)
    files = sorted(p for p in Path("d").rglob("*.*") if p.suffix != ".png" and p.is_file())
    for file in random.choice(files, 6):
        whole = file.read_bytes()
        file.write_bytes(cut := whole[: random.randint(len(whole))])
        try:
            manifest = (found := source("d", "boxes")).prepare()
        except InputError as error:
            assert re.search(
                r"\w\.(json|xml|yaml|txt|csv|names)|no labels|no CSV file", str(error)
            ), error
        else:
            boxes = [box for split in stored(found) for box in split["boxes"]]
            if file.suffix in (".json", ".xml"):
                assert boxes == [corners] * sum(counts(manifest)), cut
                assert manifest.skipped or sum(counts(manifest)) == len(scenes), cut
            else:
                assert len([box for box in boxes if box != corners]) <= 1, cut
                assert len(boxes) + len(manifest.skipped) >= len(scenes) - 1, cut
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("0 16 12 8 8", "line 1 has pixels"), ("0 .5 .5 .2 .2\n1 .5", "line 2 is neither")],
)
def test_an_unusable_yolo_file_is_listed(text, outcome):
    exports.labelimg_yolo(exports.random_scenes(0))
    save("d/train/img 0.rf.é.txt", text)
    save("d/train/unfinished.png", noise(0))
    reasons = [problem.reason for problem in source("d", "boxes").prepare().skipped]
    assert outcome in reasons[0]
    assert reasons[1:] == ["has no label file"]


def test_a_yolo_class_beyond_the_names_is_refused():
    exports.roboflow_yolo(exports.random_scenes(0))
    save("d/train/labels/img 0.rf.é.txt", "4 .5 .5 .2 .2")
    with pytest.raises(InputError, match="line 1: class 4 is not among the 4 names"):
        source("d", "boxes").prepare()


def test_with_two_forms_the_one_read_is_named_or_asked_for():
    scenes = exports.random_scenes(0)
    exports.labelimg_yolo(scenes)
    exports.labelme(scenes)
    with pytest.raises(InputError, match=r"labelme or yolo\. Set 'format'"):
        source("d", "boxes").prepare()
    assert source("d", "boxes", format="yolo").prepare().facts.layout == "yolo"
    exports.labelimg_voc(scenes)
    assert "It is read as voc" in source("d", "boxes").prepare().facts.notes[0]


def test_a_rotated_box_gives_the_upright_one_around_it():
    exports.cvat_xml(
        {(split, split): ((40, 40), [("a", (10, 15, 30, 25))]) for split in ("train", "val")}
    )
    save(
        "d/annotations.xml",
        Path("d/annotations.xml").read_text().replace("<box", '<box rotation="90"'),
    )
    assert prepared("d", "boxes")[1].objects(0).boxes.tolist() == [[15, 10, 25, 30]]


PETS = [("train", "cat"), ("train", "dög"), ("val", "cat"), ("train", "cat"), ("val", "dög")]


def pets(header, line, name="d/labels.csv", encoding="utf-8"):
    lines = [header] if header else []
    for n, (split, label) in enumerate(PETS):
        save(f"d/images/{n}.png", noise(n))
        save(f"clean/{split}/{label}/{n}.png", noise(n))
        lines.append(
            line.format(
                n=n, split=split, label=label, cat=int(label == "cat"), dog=int(label != "cat")
            )
        )
    Path(name).write_bytes("\n".join(lines).encode(encoding))


@pytest.mark.parametrize(
    ("header", "line", "more"),
    [
        ("filename,label,split", "{n}.png,{label},{split}", {}),
        (
            "My pets;;\r\n\r\nSubset;Class;Image\r",
            "{split};{label}; {n}.PNG\r\n;;",
            {"encoding": "cp1252"},
        ),
        ("id\tspecies\tsplit", "{n}\t{label}\t{split}", {"encoding": "utf-16"}),
        (
            ",path,label,class,set",
            '{n},"C:\\Users\\me\\{n}.png",{cat},{label},{split}',
            {"encoding": "utf-8-sig"},
        ),
        ("filename, cat, dög, Unlabeled, split", "{n}.png, {cat}, {dog}, 0, {split}", {}),
        ("file,label,split", "{n}.png,{label},{split}\n{n}.png,{label},{split}", {}),
    ],
)
def test_a_csv_of_labels_gives_what_class_folders_give(header, line, more):
    pets(header, line, **more)
    manifest = source("d", "labels").prepare()
    assert (manifest.facts.layout, manifest.skipped) == ("csv", [])
    assert manifest.data_hash == source("clean", "labels").prepare().data_hash


def test_a_csv_with_no_header_loses_no_row_and_lists_what_is_missing():
    pets("", "{n}.png," + unicodedata.normalize("NFD", "{label}"))
    Path("d/images/4.png").rename("d/images/other.png")
    manifest = source("d", "labels").prepare()
    assert (sum(counts(manifest)), manifest.classes) == (4, ["cat", "dög"])
    assert [problem.file for problem in manifest.skipped] == ["4.png", "images/other.png"]


@pytest.mark.parametrize(
    ("header", "line", "key", "value"),
    [
        ("file,species,owner", "{n}.png,{label},a {split}", "label_column", "Species"),
        ("file,label,category", "{n}.png,{label},{split}", "label_column", "label"),
    ],
)
def test_an_ambiguous_csv_names_the_key_that_settles_it(header, line, key, value):
    pets(header, line)
    with pytest.raises(InputError, match=f"Set '{key}'"):
        source("d", "labels").prepare()
    assert source("d", "labels", **{key: value}).prepare().classes == ["cat", "dög"]


def test_two_csv_files_that_disagree_are_refused_until_one_is_chosen():
    pets("file,label", "{n}.png,{label}")
    pets("file,label", "{n}.png,{split}", "d/old.csv")
    with pytest.raises(InputError, match=r"labels\.csv, line 2.*old\.csv, line 2.*'label_files'"):
        source("d", "labels").prepare()
    assert source("d", "labels", label_files="lab*.csv").prepare().classes == ["cat", "dög"]


def test_a_csv_beside_class_folders_counts_only_if_it_disagrees():
    class_folders("d", {"": {"cat": 3, "dog": 3}})
    names = [path.name for path in sorted(Path("d").rglob("*.png"))]
    save("d/about.csv", "file,label\n" + "".join(f"{name},{name[0]}\n" for name in names))
    assert source("d", "labels").prepare().facts.layout == "class-folders"
    save("d/about.csv", "file,label\n" + "".join(f"{name},{name[3]}\n" for name in names))
    with pytest.raises(InputError, match="class-folders or csv"):
        source("d", "labels").prepare()


def test_tags_and_flags_are_labels():
    pets("", "")
    tags = ""
    for n, (split, label) in enumerate(PETS):
        tags += f'<image name="{n}.png" subset="{split}"><tag label="{label}"/></image>'
        flags = {name: name == label for name in ("cat", "dög")}
        save(f"flags/{split}/{n}.json", {"flags": flags, "shapes": []})
        save(f"flags/{split}/{n}.png", noise(n))
    save("d/annotations.xml", f"<annotations>{tags}</annotations>")
    assert (
        len({source(root, "labels").prepare().data_hash for root in ("clean", "d", "flags")}) == 1
    )


MASK = np.zeros((24, 32), np.uint8)
MASK[4:11, 3:13], MASK[15:21, 20:31] = 1, 2
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [61, 61, 245]])
LEGEND = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncar:250,50,83::\nroad:61,61,245::"


def with_masks(image, mask, pixels=MASK):
    for n, split in enumerate(["train", "train", "val"]):
        save(image.format(n=n, split=split), noise(n))
        save(mask.format(n=n, split=split), pixels)


@pytest.mark.parametrize(
    ("image", "mask", "pixels", "legend"),
    [
        (
            "{split}/{n}.jpg",
            "{split}/{n}_mask.png",
            MASK,
            {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, car\n2, road"},
        ),
        (
            "{split}/{n}.jpg",
            "{split}/{n}.png",
            MASK,
            {"class_names.txt": "background\ncar\nroad\n"},
        ),
        (
            "JPEGImages/{split}/{n}.jpg",
            "SegmentationClass/{split}/{n}.png",
            COLOURS[MASK],
            {"labelmap.txt": LEGEND},
        ),
        (
            "{split}/{n}.png",
            "{split}_labels/{n}_L.png",
            COLOURS[MASK],
            {"label_colors.txt": "0 0 0 background\n250 50 83\tcar\n61 61 245 road"},
        ),
    ],
)
def test_masks_as_tools_export_them(image, mask, pixels, legend):
    with_masks(f"d/{image}", f"d/{mask}", pixels)
    for name, text in legend.items():
        save(f"d/{name}", text)
    manifest, train, _ = prepared("d", "masks")
    assert (counts(manifest), manifest.skipped) == ([2, 1], [])
    assert manifest.class_names == ["background", "car", "road"]
    assert (train.sample(1).mask == MASK).all()


def test_colours_with_no_legend_need_the_key():
    with_masks("d/images/{split}/{n}.png", "d/masks/{split}/{n}.png", COLOURS[MASK])
    with pytest.raises(InputError, match="Set 'mask_colours'"):
        source("d", "masks").prepare()
    colours = {"ignore": "#000000", "car": "#FA3253"}
    with pytest.raises(InputError, match=r"\[61, 61, 245\], which is no class's"):
        source("d", "masks", mask_colours=colours).prepare()
    train = prepared("d", "masks", mask_colours=colours | {"road": [61, 61, 245]})[1]
    assert (train.sample(0).mask == MASK.astype(int) + IGNORED_PIXEL).all()


def test_palettes_that_were_put_in_another_order_are_noticed():
    with_masks("d/images/{split}/{n}.png", "d/masks/{split}/{n}.png")
    for n, path in enumerate(sorted(Path("d/masks").rglob("*.png"))):
        mask = Image.fromarray((MASK + n) % 3)
        mask.putpalette(np.roll(COLOURS, n, axis=0).tobytes())
        mask.save(path)
    with pytest.raises(InputError, match="Set 'mask_colours' to read them by colour"):
        source("d", "masks").prepare()
    colours = dict(zip("abc", COLOURS.tolist(), strict=True))
    assert (prepared("d", "masks", mask_colours=colours)[1].sample(1).mask == MASK).all()


def test_labelme_outlines_become_masks_even_with_the_image_only_inside_the_json():
    shapes = [
        {"label": "car", "points": [[3, 4], [12, 4], [12, 10], [3, 10]]},
        {"label": "road", "points": [[30, 20], [20, 15]], "shape_type": "rectangle"},
        {"label": "road", "points": [[1, 1]], "shape_type": "point"},
    ]
    for n, split in enumerate(["train", "train", "val"]):
        Image.fromarray(noise(n)).save(file := io.BytesIO(), "PNG")
        image = {"imagePath": "gone.png", "imageData": base64.b64encode(file.getvalue()).decode()}
        save(f"d/{split}/{n}.json", {"shapes": shapes, **image})
    manifest, train, _ = prepared("d", "masks")
    assert manifest.class_names == ["_background_", "car", "road"]
    assert manifest.facts.notes == ["Points and lines, which have no area, left out: 3."]
    assert (train.sample(1).mask == MASK).all()
    assert (np.asarray(train.sample(1).image) == noise(1)).all()


def test_a_zip_from_windows_reads_as_its_folder():
    exports.roboflow_yolo(exports.random_scenes(0))
    with zipfile.ZipFile("export.zip", "w") as archive:
        for path in (path for path in Path("d").rglob("*") if path.is_file()):
            archive.writestr(str(path).replace("/", "\\"), path.read_bytes())
    packed = source("export.zip", "boxes").verified(print)
    assert packed.data_hash == source("d", "boxes").prepare().data_hash


def test_a_sheet_draws_each_box_where_it_is():
    exports.labelme(
        {(split, split): ((120, 240), [("a", (100, 40, 200, 90))]) for split in ("train", "val")}
    )
    save("d/train/train.png", np.zeros((120, 240, 3), np.uint8))
    manifest = (found := source("d", "boxes")).prepare()
    tile = np.asarray(sample_sheet(found.store, manifest.classes))[LINE : LINE + 120, :240]
    rows, columns = np.nonzero((tile[..., 0] == 255) & (tile[..., 1] < 100))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 40, 200, 90)


def test_an_image_over_the_limit_is_listed_without_being_decoded():
    class_folders("d", {"train": {"cat": 3, "dog": 3}, "val": {"cat": 1}})
    save("d/train/cat/huge.ppm", "P6 20000 20000 255\n")
    (problem,) = source("d", "labels").prepare().skipped
    assert "20,000×20,000, over the limit of 250,000,000 pixels" in problem.reason


def test_a_label_file_over_the_limit_is_refused():
    exports.cvat_coco(exports.random_scenes(0))
    os.truncate("d/annotations/instances_Val.json", 5 * 10**9)
    with pytest.raises(InputError, match="over the limit of 4 GB"):
        source("d", "boxes").prepare()


def test_an_archive_that_expands_past_the_limit_is_refused():
    member = tarfile.TarInfo("zeros")
    member.size = 10**10
    Path("a.tar").write_bytes(member.tobuf())
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("zeros", b"")
        archive.infolist()[0].file_size = 4 * 10**9
    for name in ("a.tar", "a.zip"):
        with pytest.raises(InputError, match="over the limit of 200 times its size"):
            unpack(Path(name), Path("out"))
    assert not list(Path("out").iterdir())


def test_a_study_with_too_many_runs_is_refused():
    with pytest.raises(InputError, match="2,000,000 runs, over the limit of 20,000"):
        made_up.study(repeats=10**6)


def in_batches(header, folders=("part0", "part1")):
    lines = [header]
    for n, (_, label) in enumerate(PETS * 2):
        save(f"d/{folders[n // 5]}/{n}.png", noise(n))
        lines.append(f"{n}.png,{label}")
    save("d/labels.csv", "\n".join(lines))


def test_folders_that_may_not_be_the_classes_are_asked_about_or_noted():
    in_batches("file,breed")
    with pytest.raises(InputError, match="Set 'format'"):
        source("d", "labels").prepare()
    shutil.rmtree("d")
    in_batches("file,breed", ["bus", "train"])
    assert "To read it as csv" in source("d", "labels").prepare().facts.notes[-1]
    assert sum(counts(source("d", "labels", format="csv").prepare())) == 10


def test_a_class_may_be_called_target():
    pets("filename, bird, target, phase", "{n}.png, {cat}, {dog}, {split}")
    manifest = source("d", "labels").prepare()
    assert (manifest.classes, counts(manifest)) == (["bird", "target"], [3, 2])


def test_other_files_do_not_stop_class_folders_from_being_read():
    clean = source(class_folders("d", {"": {"cat": 3, "dog": 3}}), "labels").prepare().data_hash
    save("d/cat/cat0.txt", "0 .5 .5 .2 .2")
    save("d/pairs.csv", "first,second,label\ncat0.png,dog1.png,0\ndog0.png,cat1.png,1")
    assert source("d", "labels").prepare().data_hash == clean


def test_labels_whose_image_is_gone_do_not_go_to_a_namesake():
    for n, name in enumerate(["v1/1", "v1/2", "v2/1", "v2/7"]):
        save(f"d/images/{name}.png", noise(n))
    names = ["v1/1", "v1/2", "v2/1", "v1/7"]
    for name in names:
        save(f"d/labels/{name}.txt", "0 .5 .5 .2 .2")
    save("d/labels.csv", "file,label\n" + "".join(f"{n}.png,{n[-1] == '2'}\n" for n in names))
    for reader in (yolo, csv):
        assert (
            sorted(str(item.image)[7:11] for item in reader.read(scan(Path("d"))).items)
            == names[:3]
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.png,1,2,2,9,9", "not clear which numbers"),
        ("file,class,x1,y1,x2,y2\n0.png,a,1,1,NaN,9", "line 2"),
    ],
)
def test_boxes_that_are_not_clear_are_refused(text, message):
    save("d/0.png", noise(0))
    save("d/boxes.csv", text)
    with pytest.raises(InputError, match=message):
        source("d", "boxes").prepare()


def test_archives_never_overwrite_each_other():
    for seed, name in enumerate(["train", "val"]):
        for n, label in enumerate(["cat", "dog"]):
            save(f"{name}/{label}/0.png", noise(2 * seed + n))
        shutil.make_archive(f"d/{name}", "zip", name)
    assert counts(source("d", "labels").verified(print)) == [2, 2]
    Path("d/val.zip").rename("d/more.zip")
    with pytest.raises(InputError, match=r"both hold cat/0\.png"):
        source("d", "labels").verified(print)


def test_cvats_default_subset_is_trained_on():
    write_voc("d")
    Path("d/ImageSets/Main/train.txt").rename("d/ImageSets/Main/default.txt")
    assert counts(source("d", "boxes").prepare()) == [2, 1]


@pytest.mark.parametrize("padding", ["", " "])
def test_a_long_csv_keeps_its_accents_wherever_its_start_is_cut(padding):
    pets(f"filename,cat,dög{padding}", "{n}.png,{cat},{dog}")
    with Path("d/labels.csv").open("a", encoding="utf-8") as file:
        file.write(f"\n# {'é' * 40_000}")
    assert source("d", "labels").prepare().classes == ["cat", "dög"]
