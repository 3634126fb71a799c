"""labelme's JSON, with one flag set for each image."""

from timetrial.data.layouts import labelme
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Listing

ANNOTATION = "labels"


def recognise(folder: Folder) -> bool:
    return folder.any_json(lambda given: "shapes" in given and any(given["flags"].values()))


def read(folder: Folder) -> Listing:
    listing = Listing()
    for item, _, flags in labelme.documents(folder, listing):
        if len(flags) == 1 and flags != [labelme.IGNORED]:
            (item.label,) = flags
            listing.items.append(item)
        else:
            listing.skip(item.image, item.split, "needs one flag that is a class")
    listing.skip_unlisted(folder.images, "has no usable JSON file")
    return listing
