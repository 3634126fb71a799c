"""Images, and masks with the same file names: in a folder of their own, or beside them."""

import re
from itertools import chain

from timetrial.common.errors import InputError
from timetrial.data.layouts._shared.folder import SPLIT_WORDS, File, Folder, listed_splits, split_of
from timetrial.data.layouts._shared.legends import add_legend
from timetrial.data.layouts._shared.listing import Item, Layout, Listing
from timetrial.data.layouts._shared.look_alikes import spare_masks
from timetrial.data.layouts._shared.pairing import grouped, nearest

_SPLIT = f"(?:{'|'.join(SPLIT_WORDS)})"
_ROLE = (
    r"(?:masks?|labels?|(?:default)?annot|annotations?|ann_dir|gt|"
    r"ground_?truth|segmentationclass(?:png)?)"
)
MASK_FOLDER = re.compile(rf"{_SPLIT}?[-_ ]?{_ROLE}[-_ ]?{_SPLIT}?", re.I)
# Pictures that VOC and labelme keep beside the class masks, under the same names.
OTHER_RENDERING = re.compile(r"segmentation(object.*|class.+)", re.I)
MASK_ENDING = re.compile(r"[-_](mask|label|gt|seg|segmentation|(?-i:L))$", re.I)
# The PNG colour types of a mask, greyscale and palette, stand at this place in the file.
ONE_CHANNEL = (b"\0", b"\3")
COLOUR_TYPE = slice(25, 26)


def recognise(folder: Folder) -> bool:
    masks, images_by_stem = _masks_and_images(folder)
    return any(_same_named(mask, images_by_stem) for mask in masks)


def read(folder: Folder) -> Listing:
    masks, images_by_stem = _masks_and_images(folder)
    listed = listed_splits(folder, "segmentation")
    listing = Listing()
    add_legend(folder, masks, listing)
    first_masks: dict[File, File] = {}
    for mask in masks:
        image = nearest(mask, split_of(mask), _same_named(mask, images_by_stem))
        split = listed.get((image or mask).stem) if listed else split_of(image or mask)
        if image is None or split_of(mask) not in (None, split_of(image) or split_of(mask)):
            listing.skip(mask, split_of(mask) or split, "its image was not found")
        elif (first := first_masks.setdefault(image, mask)) != mask:
            if folder.read(first) != folder.read(mask) and (split or not listed):
                raise InputError(f"{image} has two masks, {first} and {mask}. Keep one of them.")
        elif split or not listed:
            listing.items.append(Item(image, split or split_of(mask), mask=mask))
    images = list(chain(*images_by_stem.values()))
    listing.skip_unpaired(images, listed, "has no mask")
    known = {*masks, *images}
    others = {file.parent for file in folder.images if file not in known}
    for place in sorted(others):
        if not any(map(OTHER_RENDERING.fullmatch, place.parts)):
            listing.notes.append(f"{place}/ looks like a spare copy of masks, and is not read.")
    return listing


def _masks_and_images(folder: Folder) -> tuple[list[File], dict[str, list[File]]]:
    masks = []
    images = []
    for file in folder.images:
        if any(map(MASK_FOLDER.fullmatch, file.parent.parts)):
            masks.append(file)
        elif not any(map(OTHER_RENDERING.fullmatch, file.parent.parts)):
            images.append(file)
    if masks:
        spare = spare_masks(folder, images)
        images = [image for image in images if image.parent not in spare]
    images_by_stem = grouped(images, lambda image: image.stem)
    if not masks and (masks := _beside_images(folder, images_by_stem)):
        for mask in masks:
            images_by_stem[mask.stem].remove(mask)
    return masks, {stem: images for stem, images in images_by_stem.items() if images}


def _beside_images(folder: Folder, by_stem: dict[str, list[File]]) -> list[File]:
    """Find masks named a_mask.png, or a.png beside a.jpg, if over a quarter of files are so."""
    images = [file for files in by_stem.values() for file in files]
    # The ending _L is left out here, because it often means the left image of a stereo pair.
    marked = [f for f in images if MASK_ENDING.search(f.stem) and not f.stem.endswith("_L")]
    if 4 * sum(bool(_with_ending(file, by_stem)) for file in marked) > len(images):
        return marked
    not_png = {(file.parent, file.stem) for file in images if file.suffix.lower() != ".png"}
    twins = [f for f in images if f.suffix.lower() == ".png" and (f.parent, f.stem) in not_png]
    if 4 * len(twins) <= len(images):
        return []
    is_chosen = folder.options.format == "masks" or folder.options.mask_colours
    return twins if is_chosen or folder.read(twins[0], 26)[COLOUR_TYPE] in ONE_CHANNEL else []


def _same_named(mask: File, images_by_stem: dict[str, list[File]]) -> list[File]:
    return images_by_stem.get(mask.stem) or _with_ending(mask, images_by_stem)


def _with_ending(mask: File, images_by_stem: dict[str, list[File]]) -> list[File]:
    stem = MASK_ENDING.sub("", mask.stem)
    found = (images_by_stem.get(stem + ending) for ending in ("", "_img", "_image"))
    return next(filter(None, found), [])


LAYOUTS = [Layout("masks", "masks", recognise, read)]
