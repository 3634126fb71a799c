"""Cityscapes' fine annotations, on the 19 classes that it is scored by."""

from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Item, Listing

ANNOTATION = "masks"
IMAGE, MASK = "_leftImg8bit.png", "_gtFine_labelIds.png"
SCORED_IDS = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]


def recognise(folder: Folder) -> bool:
    return any(file.name.endswith(MASK) for file in folder.files)


def read(folder: Folder) -> Listing:
    masks = {f.name.removesuffix(MASK): f for f in folder.files if f.name.endswith(MASK)}
    listing = Listing(mask_classes=SCORED_IDS)
    for image in (file for file in folder.files if file.name.endswith(IMAGE)):
        split = image.parent.parent.name  # <split>/<city>/<file>
        if split not in ("train", "val"):
            continue  # the test masks are blank
        if mask := masks.get(image.name.removesuffix(IMAGE)):
            listing.items.append(Item(image, split, mask=mask))
        else:
            listing.skip(image, split, "has no mask")
    return listing
