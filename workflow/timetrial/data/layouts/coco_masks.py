"""COCO JSON, with its polygons and run-length encodings drawn into masks."""

from typing import Any

from timetrial.data.layouts import coco
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import outline_boxes
from timetrial.data.layouts._shared.listing import Listing

ANNOTATION = "masks"


def recognise(folder: Folder) -> bool:
    """Only COCO's own files are too large to parse here, and they have outlines."""

    def has_outlines(document: Any) -> bool:
        return not document or any(each.get("segmentation") for each in document["annotations"])

    return any(folder.json_files(has_outlines, coco.annotation_files(folder)))


def read(folder: Folder) -> Listing:
    listing = Listing()
    return outline_boxes(listing, "coco", coco.annotated(folder, listing))
