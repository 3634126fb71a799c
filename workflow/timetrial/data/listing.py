"""What a layout reader returns: files and their labels, before any image is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from timetrial.data.folder import File


class Box(NamedTuple):
    name: str
    corners: tuple[float, float, float, float]  # left, top, right, bottom, in pixels
    ignored: bool = False  # a crowd or a "difficult" object: not trained on, and not scored


@dataclass(slots=True)
class Item:
    image: File
    split: str | None
    label: str | None = None
    boxes: Sequence[Box] = ()
    mask: File | None = None
    stated_size: tuple[int, int] | None = None  # height and width, as the annotation gives them
    encoded: bytes | None = None  # for an image that has no file of its own


class Problem(NamedTuple):
    file: str
    split: str | None
    reason: str


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    declared_classes: set[str] = field(default_factory=set)
    skipped: list[Problem] = field(default_factory=list)
    mask_classes: list[int] | None = None  # where the layout fixes which values are classes

    def skip(self, file: File, split: str | None, reason: str) -> None:
        self.skipped.append(Problem(str(file), split, reason))


def stated_size(height: object, width: object) -> tuple[int, int] | None:
    """None where the annotation gives no size; some labelling tools write 0."""
    size = round(float(str(height or 0))), round(float(str(width or 0)))
    return size if all(size) else None
