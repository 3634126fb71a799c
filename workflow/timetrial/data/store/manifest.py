"""What a prepared store holds. A store is only a cache, and can always be made again."""

from pathlib import Path

from pydantic import BaseModel

from timetrial.data.layouts._shared.listing import Problem
from timetrial.records.parts import DatasetFacts
from timetrial.study.modalities import Size

# Raise it when the same files would give another store. Every dataset is then prepared again, and
# records are stale if their data reads differently. tests/golden/ fails if that is forgotten.
STORE_FORMAT = 4
MANIFEST = "manifest.json"


class Manifest(BaseModel):
    facts: DatasetFacts
    classes: list[str]
    class_names: list[str] = []  # where masks have names for their numbers
    typical_size: Size | None = None
    largest_size: Size | None = None
    vocabulary: int | None = None  # these two are for examples of different lengths
    pad_token: int | None = None
    data_hash: str
    skipped: list[Problem]
    repaired: list[Problem] = []
    read: str = ""  # the files that gave the labels and the splits
    not_read: str = ""  # others that look as if they could


def read_manifest(store: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json((store / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
