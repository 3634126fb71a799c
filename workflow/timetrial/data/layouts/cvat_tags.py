"""CVAT's own XML, with one tag on each image."""

from xml.etree.ElementTree import Element

from timetrial.data.layouts import cvat
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Item, Listing

ANNOTATION = "labels"
SNIFFED_BYTES = 2**20


def recognise(folder: Folder) -> bool:
    return cvat.recognise(folder) and folder.any_starts_with(".xml", rb"<tag\s", SNIFFED_BYTES)


def read(folder: Folder) -> Listing:
    return cvat.read_images(folder, _add_tag)


def _add_tag(item: Item, element: Element) -> str | None:
    tags = {tag.attrib["label"].strip() for tag in element.findall("tag")}
    if len(tags) != 1:
        return f"has {len(tags)} tags, and needs one"
    (item.label,) = tags
    return None
