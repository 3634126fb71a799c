"""Pascal VOC XML: one annotation file an image."""

from collections import defaultdict
from xml.etree import ElementTree

from timetrial.data.layouts._shared.folder import File, Folder, listed_splits, split_of
from timetrial.data.layouts._shared.listing import Box, Item, Listing, stated_size, turned
from timetrial.data.layouts._shared.pairing import nearest

ANNOTATION = "boxes"
SNIFFED_BYTES = 1024


def recognise(folder: Folder) -> bool:
    files = folder.label_files(".xml")
    return any(folder.starts_with(file, rb"<annotation\b", SNIFFED_BYTES) for file in files)


def read(folder: Folder) -> Listing:
    images_by_stem = defaultdict(list)
    for image in folder.images:
        if not image.parent.name.lower().startswith("segmentation"):  # VOC's masks
            images_by_stem[image.stem].append(image)
    listed = listed_splits(folder, "main")
    listing, annotated = Listing(), set()
    for file in folder.label_files(".xml"):
        split = listed.get(file.stem) if listed else split_of(file)
        if listed and split is None:
            continue
        try:
            root = ElementTree.fromstring(folder.head(file, -1))
            # Direct children only: a person's head and hands are `part`s with boxes of their own.
            boxes = [_box(element) for element in root.findall("object")]
            size = stated_size(_text(root, "size/height"), _text(root, "size/width"))
        except (ElementTree.ParseError, ValueError) as error:
            listing.skip(file, split, f"not valid VOC XML ({error})")
            continue
        if root.tag != "annotation":
            listing.skip(file, split, "not a VOC annotation")
            continue
        # The XML's own name comes first: `filename` is often left over from before a renaming.
        stated = File(_text(root, "filename").replace("\\", "/"))
        if found := nearest(file, split, images_by_stem[file.stem] or images_by_stem[stated.stem]):
            split = split or split_of(found)
            listing.items.append(Item(found, split, boxes=boxes, stated_size=size))
            annotated.add(found)
        else:
            listing.skip(file, split, "its image was not found")
    for image in (image for images in images_by_stem.values() for image in images):
        if image not in annotated and (image.stem in listed or not listed):
            listing.skip(image, listed.get(image.stem) or split_of(image), "has no usable XML file")
    return listing


def _box(element: ElementTree.Element) -> Box:
    name = _text(element, "name")
    if not name:
        raise ValueError("an object has no name")
    left, top, right, bottom = (
        float(_text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")
    )
    rotation = _text(element, "attributes/attribute[name='rotation']/value")
    is_difficult = _text(element, "difficult").lower() in ("1", "true")
    return Box(name, turned((left, top, right, bottom), rotation), is_difficult)


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
