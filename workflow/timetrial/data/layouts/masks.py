"""Images, and a folder of masks with the same file names."""

import re
from collections import defaultdict

from timetrial.data.folder import SPLIT_WORDS, File, Folder, listed_splits, nearest, split_of
from timetrial.data.listing import Item, Listing

ANNOTATION = "masks"

_SPLIT = f"(?:{'|'.join(SPLIT_WORDS)})"
_ROLE = r"(?:masks?|labels?|annot|annotations?|ann_dir|gt|ground_?truth|segmentationclass)"
MASK_FOLDER = re.compile(rf"{_SPLIT}?[-_ ]?{_ROLE}[-_ ]?{_SPLIT}?", re.I)
# Pictures that VOC and labelme keep beside the class masks, under the same names.
OTHER_RENDERING = re.compile(r"segmentation(object.*|class.+)", re.I)
MASK_ENDING = re.compile(r"[-_](mask|label|gt)$", re.I)


def recognise(folder: Folder) -> bool:
    masks, images_by_stem = _sorted_out(folder)
    return any(_namesakes(mask, images_by_stem) for mask in masks)


def read(folder: Folder) -> Listing:
    masks, images_by_stem = _sorted_out(folder)
    listed = listed_splits(folder, "segmentation")
    listing, paired = Listing(), set()
    for mask in masks:
        image = nearest(mask, split_of(mask), _namesakes(mask, images_by_stem))
        split = listed.get((image or mask).stem) if listed else split_of(image or mask)
        if image is None or split_of(mask) not in (None, split_of(image) or split_of(mask)):
            listing.skip(mask, split_of(mask) or split, "its image was not found")
        elif split or not listed:
            listing.items.append(Item(image, split or split_of(mask), mask=mask))
            paired.add(image)
    for image in (image for images in images_by_stem.values() for image in images):
        if image not in paired and (image.stem in listed or not listed):
            listing.skip(image, listed.get(image.stem) or split_of(image), "has no mask")
    return listing


def _sorted_out(folder: Folder) -> tuple[list[File], dict[str, list[File]]]:
    masks, images_by_stem = [], defaultdict(list)
    for file in folder.images:
        if any(map(MASK_FOLDER.fullmatch, file.parent.parts)):
            masks.append(file)
        elif not any(map(OTHER_RENDERING.fullmatch, file.parent.parts)):
            images_by_stem[file.stem].append(file)
    return masks, dict(images_by_stem)


def _namesakes(mask: File, images_by_stem: dict[str, list[File]]) -> list[File]:
    return images_by_stem.get(mask.stem) or images_by_stem.get(MASK_ENDING.sub("", mask.stem), [])
