"""Decide which items are trained on and which are scored."""

import numpy as np

from timetrial.common.errors import InputError
from timetrial.common.messages import counted
from timetrial.data.layouts._shared.folder import Folder, split_in, split_of
from timetrial.data.layouts._shared.listing import Item, Listing
from timetrial.data.layouts._shared.pairing import grouped

HELD_OUT_SHARE = 0.2


def train_and_val(listing: Listing) -> tuple[dict[str, list[Item]], list[str]]:
    """Return the train and val items, and notes. With no val split, hold some items out."""
    train, val, notes = named_splits(listing)
    if not val:
        train, val = _hold_out(train, listing)
        notes.append(f"There is no validation split, so a seeded {HELD_OUT_SHARE:.0%} is held out.")
    splits = {"train": train, "val": val}
    seen = set()
    for name, items in splits.items():
        for item in items:
            if item.image in seen:
                raise InputError(
                    f"{item.image} is annotated twice, or is in both splits. Keep one annotation."
                )
            seen.add(item.image)
            item.split = name
    return splits, notes


def require_training_labels(folder: Folder, listing: Listing, layout: str) -> None:
    """Refuse to train on another split only because the training labels could not be used."""
    if any(item.split in ("train", None) for item in listing.items):
        return
    files = [f for f in folder.possible_labels if (split_of(f) or split_in(f.stem)) == "train"]
    skipped = [problem for problem in listing.skipped if problem.split == "train"]
    if listing.items and files and skipped:
        raise InputError(
            f"{files[0]} gives no training image a label in the layout '{layout}', as the other "
            f"splits' files do ({skipped[0].file}: {skipped[0].reason}). Mend it or export it "
            "again. To train on another split, name that split's files in 'label_files'."
        )


def named_splits(listing: Listing) -> tuple[list[Item], list[Item], list[str]]:
    """Return the train items, the val items and notes, sorted so that every machine agrees.

    The listing's skipped files are renamed to the split that they now count for.
    """
    items = sorted(listing.items, key=lambda item: (item.image.name, item.image.parent.parts))
    found = grouped(items, lambda item: item.split)
    trained = next((name for name in ("train", None, "val", "test") if name in found), None)
    train = found.pop(trained, [])
    scored = next((name for name in ("val", "test") if name in found), None)
    for item in found.get(None, []):
        listing.skip(item.image, None, "in neither split")
    notes = []
    if trained in ("val", "test"):
        notes.append(f"There is no training split, so the {trained} split is trained on.")
    if scored == "test":
        notes.append("There is no validation split, so the test split is scored.")
    counts_for: dict[str | None, str | None] = {scored: "val", trained: "train", None: "train"}
    listing.skipped = [p._replace(split=counts_for.get(p.split, p.split)) for p in listing.skipped]
    return train, found[scored] if scored else [], notes


def _hold_out(items: list[Item], listing: Listing) -> tuple[list[Item], list[Item]]:
    if len(items) < 2:
        example = "".join(f" {p.file}: {p.reason}." for p in listing.skipped[:1])
        raise InputError(
            f"{counted(len(items), 'labelled image')} can be trained on. With no labelled "
            f"validation split, two are needed, so that one can be held out.{example}"
        )
    count = max(1, round(len(items) * HELD_OUT_SHARE))
    held = set(np.random.RandomState(0).permutation(len(items))[:count].tolist())
    train = [item for index, item in enumerate(items) if index not in held]
    return train, [items[index] for index in sorted(held)]
