"""YOLO text, with its polygons drawn into masks."""

from timetrial.data.layouts import yolo
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import number_outlines
from timetrial.data.layouts._shared.listing import Listing, Outline

ANNOTATION = "masks"
POLYGON = rb"(?m)^\s*\d+(\.0*)?([ \t]+[-+\d.,eE]+){6}"


def recognise(folder: Folder) -> bool:
    return folder.any_starts_with(".txt", POLYGON, 4096) and yolo.recognise(folder)


def read(folder: Folder) -> Listing:
    listing, outlines = yolo.read_with_outlines(folder)
    items, listing.items, outlined = listing.items, [], []
    for item in items:
        if all(found := outlines.get(item.image, [])):
            pairs = zip(item.boxes, found, strict=True)
            outlined.append((item, [Outline(box.name, "shares", each) for box, each in pairs]))
        else:
            listing.skip(item.image, item.split, "one of its objects has only a box")
    return number_outlines(listing, outlined)
