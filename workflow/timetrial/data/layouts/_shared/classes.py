"""Build one list of classes for all splits. Classes are matched by name, since ids may differ."""

from timetrial.common.errors import InputError
from timetrial.data.layouts._shared.listing import IGNORED_VALUE, Box, Listing
from timetrial.data.layouts._shared.pairing import folded
from timetrial.data.store.inspection import Inspected

BLACK_AND_WHITE = {0, 255}


def find_classes(
    annotation: str, splits: dict[str, list[Inspected]], listing: Listing, ignore_label: int | None
) -> list[str]:
    if annotation == "masks":
        samples = [sample for split in splits.values() for sample in split]
        _require_one_palette(samples)
        ignore_label = listing.ignore_label if ignore_label is None else ignore_label
        classes = list(map(str, listing.mask_classes or _mask_classes(samples, ignore_label)))
    else:
        train, val = (_names(split) for split in splits.values())
        if annotation == "labels" and not train & val:
            raise InputError(
                f"no validation class ('{min(val)}', for one) is in the training split. "
                "Label the validation images with the training classes, or remove them."
            )
        classes = sorted(train | val | listing.declared_classes)
        _require_pixels([box for split in splits.values() for each in split for box in each.boxes])
        first: dict[str, str] = {}
        if twins := [(first[folded(c)], c) for c in classes if first.setdefault(folded(c), c) != c]:
            listing.notes.append("'{}' and '{}' are read as two classes.".format(*twins[0]))
    if len(classes) < (1 if annotation == "boxes" else 2):
        raise InputError(f"the {annotation} have too few classes to learn from: {classes}.")
    return classes


def _require_pixels(boxes: list[Box]) -> None:
    if boxes and all(max(box.corners) <= 2 for box in boxes):
        raise InputError(
            "every box lies within two pixels of the corner, so they seem to be shares of the "
            "image. Write them in pixels, or export them as YOLO."
        )


def _require_one_palette(samples: list[Inspected]) -> None:
    """Refuse masks that number one colour differently, as they do after PNG optimisation."""
    first: dict[tuple[int, ...], tuple[int, Inspected]] = {}
    if any(len(set(sample.palette)) < len(sample.palette) for sample in samples):
        return  # the colours do not tell the classes apart, so the numbers must
    for sample in samples:
        for colour, value in zip(sample.palette, sample.mask_values, strict=False):
            earlier, other = first.setdefault(colour, (value, sample))
            if earlier != value:
                raise InputError(
                    f"the colour {list(colour)} is class {earlier} in {other.item.mask}, but "
                    f"{value} in {sample.item.mask}. Set 'mask_colours' to read them by colour."
                )


def _names(split: list[Inspected]) -> set[str]:
    names = {box.name for sample in split for box in sample.boxes}
    return names | {sample.item.label for sample in split if sample.item.label}


def _mask_classes(samples: list[Inspected], ignore_label: int | None) -> list[int]:
    values = {value for sample in samples for value in sample.mask_values}
    if ignore_label is None and values != BLACK_AND_WHITE:
        ignore_label = IGNORED_VALUE
        others = [sample for sample in samples if set(sample.mask_values) - BLACK_AND_WHITE]
        is_binary = IGNORED_VALUE in values and len(others) * 2 < len(samples)
        # The value 254 suggests smoothed edges, since no real dataset has that many classes.
        if is_binary or {IGNORED_VALUE - 1, IGNORED_VALUE} <= values:
            raise InputError(
                f"the masks look black and white, but {others[0].item.mask} also has other values. "
                "Make every mask 0 and 255; or, if 255 means 'ignore', set 'ignore_label: 255'."
            )
    return sorted(values - {ignore_label})
