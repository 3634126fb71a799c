"""One list of classes for all splits, by name, so that ids and their gaps do not matter."""

from timetrial.data.inspection import Inspected
from timetrial.data.listing import Listing
from timetrial.study.errors import InputError

USUAL_IGNORE_LABEL = 255
BLACK_AND_WHITE = {0, 255}


def find_classes(
    annotation: str, splits: dict[str, list[Inspected]], listing: Listing, ignore_label: int | None
) -> list[str]:
    if annotation == "masks":
        samples = [sample for split in splits.values() for sample in split]
        classes = list(map(str, listing.mask_classes or _mask_classes(samples, ignore_label)))
    else:
        train, val = (_names(split) for split in splits.values())
        if annotation == "labels" and not train & val:
            raise InputError(
                f"no validation class ('{min(val)}', for one) is in the training split. "
                "Label the validation images with the training classes, or remove them."
            )
        classes = sorted(train | val | listing.declared_classes)
    if len(classes) < (1 if annotation == "boxes" else 2):
        raise InputError(f"the {annotation} have too few classes to learn from: {classes}.")
    return classes


def _names(split: list[Inspected]) -> set[str]:
    names = {box.name for sample in split for box in sample.boxes}
    return names | {sample.item.label for sample in split if sample.item.label}


def _mask_classes(samples: list[Inspected], ignore_label: int | None) -> list[int]:
    values = {value for sample in samples for value in sample.mask_values}
    if ignore_label is None and values != BLACK_AND_WHITE:
        ignore_label = USUAL_IGNORE_LABEL
        others = [sample for sample in samples if set(sample.mask_values) - BLACK_AND_WHITE]
        is_binary = USUAL_IGNORE_LABEL in values and len(others) * 2 < len(samples)
        # Smoothed edges bring a grey next to white, which no real list of classes reaches.
        if is_binary or {USUAL_IGNORE_LABEL - 1, USUAL_IGNORE_LABEL} <= values:
            raise InputError(
                f"the masks look black and white, but {others[0].item.mask} also has other values. "
                "Make every mask 0 and 255; or, if 255 means 'ignore', set 'ignore_label: 255'."
            )
    return sorted(values - {ignore_label})
