"""Label Studio's JSON, with its polygons drawn into masks."""

from timetrial.data.layouts import label_studio
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import number_outlines
from timetrial.data.layouts._shared.listing import Listing

ANNOTATION = "masks"


def recognise(folder: Folder) -> bool:
    return label_studio.has(folder, "polygonlabels")


def read(folder: Folder) -> Listing:
    listing, outlined = Listing(), []
    for item, outlines, _ in label_studio.tasks(folder, listing):
        outlined.append((item, outlines))
        listing.items.append(item)  # so that it does not count as unlisted
    listing.items = []
    return number_outlines(listing, outlined)
