"""Tell masks from photographs by their pixels, so that no run takes masks for its images."""

from collections import Counter

from timetrial.common.errors import InputError
from timetrial.data.layouts._shared.folder import File, Folder
from timetrial.data.layouts._shared.listing import Listing
from timetrial.data.layouts._shared.pairing import grouped
from timetrial.data.store.pixels import open_image

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo")
NAMED_AS_INPUTS = ("images", "image", "img", "imgs", "jpegimages")
MOST_COLOURS_OF_A_MASK = 64
FEWEST_COLOURS_OF_A_PHOTOGRAPH = 128
MOST_OPENED = 8  # of one folder


def spare_masks(folder: Folder, images: list[File]) -> set[File]:
    """The folders of masks among these images, which have the names of photographs elsewhere."""
    namesakes = [each for each in grouped(images, lambda f: f.stem).values() if len(each) > 1]
    by_folder = grouped((file for each in namesakes for file in each), lambda file: file.parent)
    masks = {place for place, files in by_folder.items() if _are_masks(folder, files)}
    if not masks:
        return set()
    others = (files for place, files in by_folder.items() if place not in masks)
    photographed = {
        file.stem for files in others if _are_photographs(folder, files) for file in files
    }
    sizes = Counter(image.parent for image in images)
    return {
        place
        for place in masks
        if 2 * sum(file.stem in photographed for file in by_folder[place]) > sizes[place]
    }


def require_the_likelier_inputs(folder: Folder, listing: Listing, layout: str) -> None:
    """Refuse to train on what looks like masks, while about as many photographs are left out."""
    kept = [item.image for item in listing.items if item.encoded is None]
    if not kept or not _are_masks(folder, kept):
        return
    used = {*kept, *(item.mask for item in listing.items)}
    left_out = grouped((file for file in folder.images if file not in used), lambda f: f.parent)
    photographs = [
        f for files in left_out.values() if _are_photographs(folder, files) for f in files
    ]
    if 2 * len(photographs) >= len(kept):
        raise InputError(
            f"the layout '{layout}' would train on files that look like masks, such as {kept[0]}, "
            f"and leave out {len(photographs):,} photographs, such as {photographs[0]}. Move the "
            "files that are not the inputs out of the dataset's folder."
        )


def _are_masks(folder: Folder, files: list[File]) -> bool:
    """Drawings look the same, so a folder that is named `images` never counts."""
    return all(
        file.parent.name.lower() not in NAMED_AS_INPUTS
        and 0 < _colours(folder, file) <= MOST_COLOURS_OF_A_MASK
        for file in _some(files)
    )


def _are_photographs(folder: Folder, files: list[File]) -> bool:
    are = [_colours(folder, file) >= FEWEST_COLOURS_OF_A_PHOTOGRAPH for file in _some(files)]
    return 2 * sum(are) > len(are)


def _some(files: list[File]) -> list[File]:
    return files[:: len(files) // MOST_OPENED + 1]


def _colours(folder: Folder, file: File) -> int:
    """Counted only up to those of a photograph. An image that cannot be read has none."""
    many = FEWEST_COLOURS_OF_A_PHOTOGRAPH
    if file.suffix.lower() in JPEG_SUFFIXES:
        return many
    try:
        image = open_image((folder.root / file).read_bytes())
        colours = image.convert("I" if image.mode.startswith("I") else "RGBA").getcolors(many)
    except (OSError, ValueError, SyntaxError):
        return 0
    return many if colours is None else len(colours)
