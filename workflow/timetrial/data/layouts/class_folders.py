"""One folder for each class, with or without split folders above them."""

import os

from timetrial.data.layouts._shared.folder import Folder, split_in
from timetrial.data.layouts._shared.listing import Item, Layout, Listing
from timetrial.data.layouts._shared.look_alikes import spare_masks
from timetrial.data.layouts._shared.pairing import ROLES

PARTS = {*ROLES, "masks", "gt", "gtfine", "gtcoarse", "leftimg8bit"}  # of a dataset, not classes
CVAT_UNLABELLED = "no_label"


def recognise(folder: Folder) -> bool:
    labels = {item.label or "" for item in read(folder).items}
    if any(label.lower() in ROLES for label in labels):
        labels -= {part for place in spare_masks(folder, folder.images) for part in place.parts}
    are_parts = all(split_in(label) or label.lower() in PARTS for label in labels)
    return len(labels) > 1 and not are_parts


def read(folder: Folder) -> Listing:
    images = folder.images
    nested = {image.parent.parts for image in images if image.parent.parts}
    wrapping = len(os.path.commonprefix(list(nested)))  # noqa: RUF071 (compares whole parts)
    # "train" is also a class in CIFAR-100 and VOC: a split is a folder with folders in it.
    has_splits = any(len(parts) > wrapping + 1 and split_in(parts[wrapping]) for parts in nested)
    listing = Listing()
    for image in images:
        parts = image.parent.parts[wrapping:]
        split = split_in(parts[0]) if has_splits and parts else None
        below = parts[1:] if has_splits else parts
        if has_splits and len(below) > 1 and below[0] == parts[0]:
            below = below[1:]  # train/train/cat, as unpacking train.zip can leave it
        if has_splits and split is None:
            listing.skip(image, None, "outside the split folders")
        elif not below or below[0] == CVAT_UNLABELLED:
            listing.skip(image, split, "not in a class folder")
        else:
            listing.items.append(Item(image, split, label=below[0]))
    return listing


LAYOUTS = [Layout("class-folders", "labels", recognise, read)]
