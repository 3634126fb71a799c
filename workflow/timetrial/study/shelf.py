"""The `runs/` folder: records are added, read and retired, and never changed or removed."""

import json
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from timetrial.study.errors import InputError
from timetrial.study.files import write_atomically
from timetrial.study.record import FORMAT, Record

RETIRED = ".retired"


@dataclass
class Shelf:
    live: list[Record] = field(default_factory=list)
    retired: list[Record] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)  # by run id


def read_shelf(folder: Path) -> Shelf:
    """Every record below the folder, oldest first. Copies of one run count once."""
    shelf = Shelf()
    records, retired_ids = {}, set()
    for path in sorted(folder.rglob("[!.]*.json")):
        try:
            record = read_record(path)
        except InputError:
            raise
        except (OSError, ValueError):
            shelf.damaged.append(path)
            continue
        records[record.run_id], shelf.paths[record.run_id] = record, path
        if path.with_suffix(RETIRED).exists():
            retired_ids.add(record.run_id)
    for record in sorted(records.values(), key=lambda record: (record.started, record.run_id)):
        (shelf.retired if record.run_id in retired_ids else shelf.live).append(record)
    return shelf


def read_record(path: Path) -> Record:
    data = json.loads(path.read_bytes())
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has record format {version}, and this timetrial reads up to {FORMAT}. "
            "Upgrade timetrial."
        )
    return Record.model_validate(data)


def write_record(record: Record, path: Path) -> None:
    text = record.model_dump_json(indent=1) + "\n"
    try:
        write_atomically(path, text, overwrite=False)
    except OSError:
        # A full or read-only disk must not cost the measurement.
        print(f"Could not write the record. Save this as {path}:\n{text}", file=sys.stderr)
        raise


def retire(path: Path) -> None:
    """Mark the record instead of moving it: a moved file would return with the next rsync."""
    write_atomically(
        path.with_suffix(RETIRED),
        f"Retired on {datetime.now(UTC):%Y-%m-%d}. Delete this file to use the record again.\n",
    )
