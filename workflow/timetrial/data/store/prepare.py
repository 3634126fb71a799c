"""Write the prepared store for a folder."""

import hashlib
import json
import shutil
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from timetrial.common.errors import InputError
from timetrial.common.files import HASH_LENGTH, atomic_folder, require_space, write_atomically
from timetrial.common.locks import exclusively
from timetrial.common.messages import listed
from timetrial.common.parallel import on_all_cores
from timetrial.common.progress import counting
from timetrial.data.layouts._shared.classes import find_classes
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Item, Listing, Problem
from timetrial.data.layouts._shared.look_alikes import require_the_likelier_inputs
from timetrial.data.layouts._shared.splits import require_training_labels, train_and_val
from timetrial.data.layouts._shared.text_lists import apply_split_lists, split_named_by
from timetrial.data.recognition import layouts, passed_over
from timetrial.data.store.checksums import write_checksums
from timetrial.data.store.images import IGNORED_PIXEL
from timetrial.data.store.inspection import Inspected, Reading, inspect_all
from timetrial.data.store.manifest import MANIFEST, Manifest, read_manifest
from timetrial.records.parts import DatasetFacts, SplitCounts
from timetrial.study.modalities import Size

MOST_NAMED = 6


def prepare(store: Path, write: Callable[[Path], Manifest]) -> Manifest:
    """Build the store unless it is there, and remove its siblings, which hold older data."""
    with exclusively(store.parent / ".lock"):
        if manifest := read_manifest(store):
            return manifest
        with atomic_folder(store) as folder:
            manifest = write(folder)
            write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=1))
            write_checksums(folder)
        for older in set(store.parent.glob("*/")) - {store}:
            shutil.rmtree(older, ignore_errors=True)
        return manifest


def write_images(
    folder: Folder, layout: str, found: list[str], ignore_label: int | None, store: Path
) -> Manifest:
    folder.used.clear()
    annotation = layouts()[layout].annotation
    listing = layouts()[layout].read(folder)
    apply_split_lists(folder, listing)
    require_training_labels(folder, listing, layout)
    require_the_likelier_inputs(folder, listing, layout)
    read = [str(file) for file in folder.possible_labels if file in folder.used]
    not_read = [file for file in folder.possible_labels if file not in folder.used]
    by_split, notes = train_and_val(listing)
    how = Reading(folder.root, listing.mask_colours, bool(folder.options.mask_colours))
    files = (file for item in chain(*by_split.values()) for file in (item.image, item.mask) if file)
    paths = (folder.root / file for file in files)
    needed = sum(path.stat().st_size for path in paths if path.is_file())
    require_space(store, needed, "preparing it")
    splits = {}
    offsets = {}
    for name, items in by_split.items():
        splits[name], offsets[name] = _copy_blobs(how, items, listing, store / f"{name}.blobs")
    classes = find_classes(annotation, splits, listing, ignore_label)
    for name, split in splits.items():
        arrays = _arrays(split, classes, annotation)
        np.savez(store / f"{name}.npz", allow_pickle=False, blob_offsets=offsets[name], **arrays)
    repairs = [repair for sample in chain(*splits.values()) for repair in sample.repairs]
    skipped = Counter(problem.split for problem in listing.skipped)
    counts = {name: _counts(split, annotation, skipped[name]) for name, split in splits.items()}
    if layout == "huggingface" and 3 * len(repairs) > sum(c.objects or 0 for c in counts.values()):
        raise InputError("many boxes pass the image's edge. Write each as x, y, width and height.")
    if repairs:
        dropped = sum(repair.reason.startswith("dropped") for repair in repairs)
        notes.append(
            f"Boxes dropped as empty: {dropped}; clamped to the image: {len(repairs) - dropped}."
        )
    notes += listing.notes
    if others := [n for n in passed_over(folder, found) if annotation == layouts()[n].annotation]:
        notes.append(f"It is read as {layout}. To read it as {others[0]}, set 'format'.")
    sizes = _sizes(splits["train"])
    names = listing.mask_names
    return Manifest(
        facts=DatasetFacts(
            layout=layout, annotation=annotation, classes=len(classes), splits=counts, notes=notes
        ),
        classes=classes,
        class_names=[names.get(int(value), value) for value in classes] if names else [],
        typical_size=np.median(sizes, axis=0).astype(int).tolist(),
        largest_size=sizes.max(axis=0).tolist(),
        data_hash=_data_hash(splits, classes),
        skipped=listing.skipped,
        repaired=repairs,
        read=listed(read, MOST_NAMED),
        not_read=listed(
            map(str, sorted(not_read, key=lambda f: not split_named_by(f))), MOST_NAMED
        ),
    )


def _copy_blobs(
    how: Reading, items: list[Item], listing: Listing, path: Path
) -> tuple[list[Inspected], Sequence[int]]:
    kept = []
    offsets = array("q", [0])
    failures = []
    sizes: dict[Size, Size] = {}
    inspected = chain.from_iterable(on_all_cores(partial(inspect_all, how), items))
    results = counting(inspected, f"{path.stem} images", len(items))
    with path.open("wb") as blobs:
        for item, result in zip(items, results, strict=True):
            if isinstance(result, Problem):
                failures.append(result)
                continue
            for blob in result.blobs:
                offsets.append(offsets[-1] + blobs.write(blob))
            result.item = item
            result.blobs = ()  # they are in the file now
            item.boxes = ()  # the result has them
            item.encoded = item.regions = None
            result.size = sizes.setdefault(result.size, result.size)
            kept.append(result)
    if len(failures) >= len(kept):
        raise InputError(
            f"{len(failures)} of {len(items)} {path.stem} images cannot be used. "
            f"The first is {failures[0].file}: {failures[0].reason}. Repair or remove them."
        )
    listing.skipped += failures
    return kept, offsets


def _arrays(split: list[Inspected], classes: list[str], annotation: str) -> dict[str, np.ndarray]:
    index = {name: position for position, name in enumerate(classes)}
    boxes = [box for sample in split for box in sample.boxes]
    arrays = {
        "sizes": _sizes(split),
        "apply_exif": np.array([sample.apply_exif for sample in split]),
        "labels": np.array([index.get(sample.item.label or "", -1) for sample in split]),
        "box_offsets": np.cumsum([0, *(len(sample.boxes) for sample in split)]),
        "boxes": np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        "box_labels": np.array([index[box.name] for box in boxes], np.int64),
        "box_ignored": np.array([box.ignored for box in boxes], bool),
    }
    if annotation == "masks":
        highest = max(max(sample.mask_values) for sample in split)
        class_of_value = [index.get(str(value), IGNORED_PIXEL) for value in range(highest + 1)]
        arrays["class_of_value"] = np.array(class_of_value, np.int16)
    return arrays


def _sizes(split: list[Inspected]) -> np.ndarray:
    return np.fromiter((sample.size for sample in split), np.dtype((np.int64, 2)), len(split))


def _counts(split: list[Inspected], annotation: str, skipped: int) -> SplitCounts:
    objects = sum(len(sample.boxes) for sample in split) if annotation == "boxes" else None
    return SplitCounts(samples=len(split), objects=objects, skipped=skipped)


def _data_hash(splits: dict[str, list[Inspected]], classes: list[str]) -> str:
    """Hash pixels and labels only, so that a copy or another layout gives the same hash."""
    running = hashlib.sha256(json.dumps(classes).encode())
    for name, split in splits.items():
        for sample in split:
            boxes = [(b.name, [round(c, 3) for c in b.corners], b.ignored) for b in sample.boxes]
            entry = [name, sample.content_hash.hex(), sample.size, sample.item.label, boxes]
            running.update(json.dumps(entry).encode())
    return running.hexdigest()[:HASH_LENGTH]
