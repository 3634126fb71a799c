"""YOLO text, with its polygons drawn into masks."""

from timetrial.data.layouts import yolo
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import outline_boxes
from timetrial.data.layouts._shared.listing import Listing

ANNOTATION = "masks"
POLYGON = rb"(?m)^\s*\d+(\.0*)?([ \t]+[-+\d.,eE]+){6}"


def recognise(folder: Folder) -> bool:
    return folder.any_starts_with(".txt", POLYGON, 4096) and yolo.recognise(folder)


def read(folder: Folder) -> Listing:
    listing, outlines = yolo.read_with_outlines(folder)
    found, listing.items = [(item, outlines.get(item.image, [])) for item in listing.items], []
    return outline_boxes(listing, "shares", found)
