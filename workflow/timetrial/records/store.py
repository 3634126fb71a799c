"""The `runs/` folder: records are added, read and retired, and never changed or removed."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import digest, write_atomically
from timetrial.records.format import FORMAT, Record

RETIRED = ".retired"
IMPORTS = ".imports"  # beside a record that is too old to hold its own `imports`
CHECKSUM = "checksum"


@dataclass
class StoredRecords:
    live: list[Record] = field(default_factory=list)
    retired: list[Record] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)  # by run id


def read_records(folder: Path) -> StoredRecords:
    """Every record below the folder, oldest first. Copies of one run count once."""
    stored = StoredRecords()
    records, retired_ids = {}, set()
    for path in sorted(folder.rglob("[!.]*.json")):
        try:
            record = read_record(path)
            if record.imports is None and path.with_suffix(IMPORTS).exists():
                record.imports = dict(json.loads(path.with_suffix(IMPORTS).read_bytes()))
        except InputError:
            raise
        except (OSError, ValueError):
            stored.damaged.append(path)
            continue
        records[record.run_id], stored.paths[record.run_id] = record, path
        if path.with_suffix(RETIRED).exists():
            retired_ids.add(record.run_id)
    for record in sorted(records.values(), key=lambda record: (record.started, record.run_id)):
        (stored.retired if record.run_id in retired_ids else stored.live).append(record)
    return stored


def read_record(path: Path) -> Record:
    text = path.read_bytes()
    data = json.loads(text)
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has record format {version}, and this timetrial reads up to {FORMAT}. "
            "Upgrade timetrial."
        )
    if version is not None and data.pop(CHECKSUM, None) not in (None, _checksum(text)):
        raise ValueError("the record has changed since it was written")
    return Record.model_validate(data)


def write_record(record: Record, path: Path) -> None:
    write_atomically(path, record_text(record), overwrite=False)


def record_text(record: Record) -> str:
    sealed = record.model_copy(update={CHECKSUM: _checksum(record.model_dump_json())})
    return sealed.model_dump_json(indent=1) + "\n"


def _checksum(text: str | bytes) -> str:
    """Of the values, so that a formatter or other line endings do not count as damage."""
    values = json.loads(text, parse_int=float)
    values.pop(CHECKSUM, None)
    return digest(values)


def retire(path: Path) -> None:
    """Mark the record instead of moving it: a moved file would return with the next rsync."""
    write_atomically(
        path.with_suffix(RETIRED),
        f"Retired on {datetime.now(UTC):%Y-%m-%d}. Delete this file to use the record again.\n",
    )
