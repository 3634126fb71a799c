"""Random boxes, written in the forms that labelling tools' documentation gives."""

import json
from pathlib import Path

import numpy as np
import yaml

from made_up import noise, save, source
from timetrial.data.store.images import Split

NAMES = ["red cell", "no", "Zoë", "7"]


def random_scenes(seed):
    """By split and name: the image's height and width, and its boxes as (name, corners)."""
    random, scenes = np.random.RandomState(seed), {}
    for number in range(random.randint(6, 12)):
        size, boxes = tuple(random.randint(20, 700, 2).tolist()), []
        for _ in range(4 if number == 0 else random.randint(4)):
            xs, ys = (
                sorted(random.choice(4 * side + 1, 2, replace=False) / 4) for side in size[::-1]
            )
            name = NAMES[len(boxes) if number == 0 else random.randint(len(NAMES))]
            boxes.append((name, tuple(map(float, (xs[0], ys[0], xs[1], ys[1])))))
        scenes["val" if number % 3 == 1 else "train", f"img {number}.rf.é"] = size, boxes
    return scenes


def each(scenes, images):
    """Write the images where the pattern says, and yield what is known of each."""
    for (split, stem), (size, boxes) in scenes.items():
        path = Path(images.format(split=split, valid=split.replace("val", "valid"))) / f"{stem}.png"
        save(path, np.resize(noise(size[0], 2, 2), (*size, 3)))
        yield split, path, size, boxes


def coco(scenes, images, file, first_id, extra=()):
    documents = {}
    for number, (split, path, (height, width), boxes) in enumerate(each(scenes, images)):
        ids = {
            name: first_id + 3 * n for n, name in enumerate(NAMES[:: 1 if split == "val" else -1])
        }
        listed = [{"id": n, "name": name, "supercategory": "cells"} for name, n in ids.items()]
        empty = {"categories": [*extra, *listed], "images": [], "annotations": []}
        place = file.format(folder=path.parent, split=split.capitalize())
        document = documents.setdefault(place, empty)
        document["images"].append(
            {"id": number, "file_name": path.name, "height": height, "width": width}
        )
        for name, (x, y, right, bottom) in boxes:
            box = {
                "image_id": number,
                "category_id": ids[name],
                "bbox": [x, y, right - x, bottom - y],
            }
            document["annotations"].append(box)
    for place, document in documents.items():
        save(place, document)


def roboflow_coco(scenes):
    project = {"id": 0, "name": "cells", "supercategory": "none"}
    coco(scenes, "d/{valid}", "{folder}/_annotations.coco.json", 1, [project])


def cvat_coco(scenes):
    coco(scenes, "d/images/{split}", "d/annotations/instances_{split}.json", 0)


def labelimg_voc(scenes):
    for _, path, (height, width), boxes in each(scenes, "d/{split}"):
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
        objects = "".join(
            f"<object><name>{n}</name><bndbox>{box(*c)}</bndbox></object>" for n, c in boxes
        )
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        save(path.with_suffix(".xml"), f'<annotation verified="yes">{size}{objects}</annotation>')


def yolo_text(size, boxes, names=NAMES, outline=False):
    lines = []
    for name, corners in boxes:
        x, y, right, bottom = np.divide(corners, size[::-1] * 2)
        values = [(x + right) / 2, (y + bottom) / 2, right - x, bottom - y]
        values = [x, y, right, y, (x + right) / 2, bottom] if outline else values
        lines.append(" ".join([str(names.index(name)), *(f"{value:.6f}" for value in values)]))
    return "\n".join(lines)


def roboflow_yolo(scenes, outline=False):
    for _, path, size, boxes in each(scenes, "d/{valid}/images"):
        save(
            path.parents[1] / "labels" / f"{path.stem}.txt", yolo_text(size, boxes, outline=outline)
        )
    save(
        "d/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [red cell, no, Zoë, 7]"
    )
    save("d/README.roboflow.txt", "Exported")


def roboflow_yolo_outlines(scenes):
    roboflow_yolo(scenes, outline=True)


def ultralytics_with_own_folder_names(scenes):
    days = {
        (split.replace("train", "monday").replace("val", "friday"), s): v
        for (split, s), v in scenes.items()
    }
    for day, path, size, boxes in each(days, "d/images/{split}"):
        if boxes or day == "friday":  # no file is needed for an image with no objects
            save(f"d/labels/{day}/{path.stem}.txt", yolo_text(size, boxes))
    folders = {"train": "images/monday", "val": ["images/friday"]}
    save("d/cells.yml", yaml.safe_dump(folders | {"names": dict(enumerate(NAMES))}))


def labelimg_yolo(scenes):
    for split, path, size, boxes in each(scenes, "d/{split}"):
        names = NAMES[:: 1 if split == "val" else -1]
        save(path.with_suffix(".txt"), yolo_text(size, boxes, names).replace("\n", "\r\n"))
        save(path.with_name("classes.txt"), "\ufeff" + "\r\n".join(names) + "\r\n")


def darknet_with_lists(scenes):
    lists = {"train": "", "val": ""}
    for split, path, size, boxes in each(scenes, "d/obj_data"):
        save(path.with_suffix(".txt"), yolo_text(size, boxes))
        lists[split] += f"data/obj_data/{path.name}\n"
    save("d/obj.names", "\n".join(NAMES))
    save("d/train.txt", lists["train"])
    save("d/valid.txt", lists["val"])


def createml(scenes):
    for _, path, _, boxes in each(scenes, "d/{split}"):
        found = [
            {
                "label": name,
                "coordinates": {
                    "x": (x + r) / 2,
                    "y": (y + b) / 2,
                    "width": r - x,
                    "height": b - y,
                },
            }
            for name, (x, y, r, b) in boxes
        ]
        save(path.with_suffix(".json"), json.dumps([{"image": path.name, "annotations": found}]))


def cvat_xml(scenes):
    body = ""
    for split, path, (height, width), boxes in each(scenes, "d/images"):
        body += f'<image name="{path.name}" subset="{split}" width="{width}" height="{height}">'
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format
        body += "".join(box(name, *corners) for name, corners in boxes) + "</image>"
    save("d/annotations.xml", f"<annotations><version>1.1</version>{body}</annotations>")


def labelme(scenes):
    for _, path, (height, width), boxes in each(scenes, "d/{split}"):
        shapes = [  # as dragged from the bottom right
            {"label": name, "points": [c[2:], c[:2]], "shape_type": "rectangle", "group_id": None}
            for name, c in boxes
        ]
        image = {"imagePath": f"..\\{path.name}", "imageHeight": height, "imageWidth": width}
        save(path.with_suffix(".json"), {"version": "5", "flags": {}, "shapes": shapes, **image})


def tensorflow_csv(scenes):
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax,split"]
    for split, path, (height, width), boxes in each(scenes, "d/images"):
        for name, corners in boxes or [("", [""] * 4)]:
            lines.append(",".join(map(str, [path.name, width, height, name, *corners, split])))
    save("d/_annotations.csv", "\n".join(lines))


FORMS = {
    roboflow_coco: "coco",
    cvat_coco: "coco",
    labelimg_voc: "voc",
    **dict.fromkeys([roboflow_yolo, roboflow_yolo_outlines, labelimg_yolo], "yolo"),
    **dict.fromkeys([ultralytics_with_own_folder_names, darknet_with_lists], "yolo"),
    createml: "createml",
    cvat_xml: "cvat",
    labelme: "labelme",
    tensorflow_csv: "csv-boxes",
}


BOXES = {  # for each split and image: name, left, top, right, bottom
    "train": {"a": [("cat", 1.5, 2, 11, 12), ("dog", 4, 4, 20, 9)], "b": []},
    "val": {"c": [("dog", 0, 0, 32, 24)]},
}


def counts(manifest):
    return [split.samples for split in manifest.facts.splits.values()]


def prepared(root, annotation, **options):
    found = source(root, annotation, **options)
    return found.prepare(), Split(found.store, "train"), Split(found.store, "val")


def voc_object(name, *corners, tag="object", inside=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    return f"<{tag}><name>{name}</name>{inside}<bndbox>{box}</bndbox></{tag}>"


def write_voc(root):
    head = voc_object("head", 1, 1, 2, 2, tag="part")
    for split, images in BOXES.items():
        save(f"{root}/ImageSets/Main/{split}.txt", "\r\n".join(images))
        for name, objects in images.items():
            save(f"{root}/JPEGImages/{name}.png", noise(ord(name)))
            body = "".join(voc_object(*box, inside=head) for box in objects)
            save(f"{root}/Annotations/{name}.xml", f"<annotation>{body}</annotation>")
