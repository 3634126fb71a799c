"""Text files with an image and its class in each line, as in Oxford Pets and Tiny ImageNet."""

import re

from timetrial.common.errors import InputError
from timetrial.data.layouts import class_folders
from timetrial.data.layouts._shared.folder import File, Folder, split_of
from timetrial.data.layouts._shared.listing import Item, Layout, Listing
from timetrial.data.layouts._shared.look_alikes import spare_masks
from timetrial.data.layouts._shared.pairing import Images
from timetrial.data.layouts._shared.text_lists import is_list, lines_of
from timetrial.data.layouts.masks import MASK_FOLDER


def recognise(folder: Folder) -> bool:
    """Only where class folders do not already tell the listed images apart."""
    images = _images(folder)
    if not (files := _label_lists(folder, images)):
        return False
    by_folder = _by_folder(folder)
    lines = [line for f in files for line in lines_of(folder, f, images, whole=True) if line.image]
    labels = {line.rest[0] for line in lines if line.rest}
    return len({by_folder.get(line.image) for line in lines}) < 2 <= len(labels) < len(lines)


def read(folder: Folder) -> Listing:
    listing = Listing()
    images = _images(folder)
    labels = dict[File, str]()
    for file in _label_lists(folder, images):
        for stated, image, rest in lines_of(folder, file, images, whole=True):
            if not image:
                listing.skip_missing(stated, split_of(file), file)
            elif rest and labels.setdefault(image, rest[0]) != rest[0]:
                raise InputError(
                    f"{image} has another label in {file} than in a list before it. Set "
                    "'label_files' to the lists to use."
                )
    known = set(labels.values())
    in_folders = {
        image: name for image, name in _by_folder(folder).items() if image and name in known
    }
    for image, label in (in_folders | labels).items():
        listing.items.append(Item(image, split_of(image), label))
    listing.skip_unlisted(images.files, "has no label in any list")
    return listing


def _images(folder: Folder) -> Images:
    images = [f for f in folder.images if not any(map(MASK_FOLDER.fullmatch, f.parent.parts))]
    spare = spare_masks(folder, images)
    return Images([image for image in images if image.parent not in spare])


def _by_folder(folder: Folder) -> dict[File | None, str | None]:
    return {item.image: item.label for item in class_folders.read(folder).items}


def _label_lists(folder: Folder, images: Images) -> list[File]:
    """Leave out lists of boxes, of masks, of captions, and VOC's lists for each class."""
    found = []
    for file in folder.label_files(".txt"):
        if "imagesets" in map(str.lower, file.parts) or not is_list(folder, file, images):
            continue
        rests = [line.rest for line in lines_of(folder, file, images, whole=False) if line.image]
        is_even = len(set(map(len, rests))) == 1 and rests[0]
        are_boxes = re.fullmatch(r"([-\d.]+ ){4,}", " ".join(rests[0]) + " ")
        if is_even and not are_boxes and not re.search(r"\.\w{3,4}$|^[-\d.]+,", rests[0][0]):
            found.append(file)
    return found


LAYOUTS = [Layout("lists", "labels", recognise, read)]
