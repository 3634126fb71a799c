"""Label Studio's JSON, with one choice for each image."""

from timetrial.data.layouts import label_studio
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Listing

ANNOTATION = "labels"


def recognise(folder: Folder) -> bool:
    return label_studio.has(folder, "choices")


def read(folder: Folder) -> Listing:
    listing = Listing()
    for item, _, choices in label_studio.tasks(folder, listing):
        if len(choices) == 1:
            item.label, item.boxes = choices[0], ()
            listing.items.append(item)
        else:
            listing.skip(item.image, item.split, f"has {len(choices)} choices, and needs one")
    return listing
