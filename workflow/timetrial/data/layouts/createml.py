"""Create ML's JSON, from Roboflow or labelImg: a list of images, each with centred boxes."""

import json

from timetrial.common.errors import InputError
from timetrial.data.layouts._shared.folder import Folder, split_in, split_of
from timetrial.data.layouts._shared.listing import Box, Item, Listing, centred
from timetrial.data.layouts._shared.pairing import Images

ANNOTATION = "boxes"
START = rb'(?s)^\s*\[\s*\{.*?"annotations?"\s*:\s*\['
SNIFFED_BYTES = 4096


def recognise(folder: Folder) -> bool:
    files = folder.label_files(".json")
    return folder.any_starts_with(files, START + rb'.*?"coordinates"', 16 * SNIFFED_BYTES)


def read(folder: Folder) -> Listing:
    listing, images = Listing(), Images(folder.images)
    for file in folder.label_files(".json"):
        if not folder.starts_with(file, START, SNIFFED_BYTES):
            continue
        split = split_of(file) or (None if images.with_stem(file.stem) else split_in(file.stem))
        try:
            for entry in json.loads(folder.text(file)):
                stated = entry.get("image") or entry["imagefilename"]
                boxes = [
                    Box(
                        str(each["label"]).strip(),
                        centred(
                            *(
                                float(each["coordinates"][key])
                                for key in ("x", "y", "width", "height")
                            )
                        ),
                    )
                    for each in entry.get("annotations", entry.get("annotation"))
                ]
                if image := images.named(stated, file, split):
                    listing.items.append(Item(image, split or split_of(image), boxes=boxes))
                else:
                    listing.skip_missing(stated, split, file)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{file} is not valid Create ML JSON ({error}). Export it again."
            ) from None
    listing.skip_unlisted(folder.images, "is in no JSON file")
    return listing
