"""COCO JSON, with its polygons and run-length encodings drawn into masks."""

from typing import Any

from timetrial.data.layouts import coco
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import number_outlines
from timetrial.data.layouts._shared.listing import Listing, Outline

ANNOTATION = "masks"


def recognise(folder: Folder) -> bool:
    """Only COCO's own files are too large to parse here, and they have outlines."""

    def has_outlines(document: Any) -> bool:
        return not document or any(each.get("segmentation") for each in document["annotations"])

    return any(folder.json_files(has_outlines, coco.annotation_files(folder)))


def read(folder: Folder) -> Listing:
    listing, outlined = Listing(), []
    for item, outlines in coco.annotated(folder, listing):
        if all(outlines):
            pairs = zip(item.boxes, outlines, strict=True)
            outlined.append((item, [Outline(box.name, "coco", each) for box, each in pairs]))
        else:
            listing.skip(item.image, item.split, "one of its objects has only a box")
    return number_outlines(listing, outlined)
