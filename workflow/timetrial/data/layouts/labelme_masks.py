"""labelme's JSON, with its closed shapes drawn into masks."""

from timetrial.data.layouts import labelme
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.legends import BACKGROUND, class_numbers
from timetrial.data.layouts._shared.listing import IGNORED_VALUE, Listing, Region

ANNOTATION = "masks"

recognise = labelme.recognise


def read(folder: Folder) -> Listing:
    listing = Listing(ignore_label=IGNORED_VALUE)
    documents = list(labelme.documents(folder, listing))
    labels = sorted({shape.label for document in documents for shape in document.shapes})
    numbers = class_numbers([BACKGROUND, *labels])
    listing.mask_names = {number: name for name, number in numbers.items()}
    for item, shapes, _ in documents:
        item.regions = [Region(numbers[s.label], s.kind, s.points, s.pixels) for s in shapes]
        listing.items.append(item)
    listing.skip_unlisted(folder.images, "has no usable JSON file")
    return listing
