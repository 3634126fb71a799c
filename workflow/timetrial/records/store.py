"""The `runs/` folder: records are added, read and retired, and never changed or removed."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from timetrial.common.errors import InputError
from timetrial.common.files import digest, write_atomically
from timetrial.records import older
from timetrial.records.format import FORMAT, Record

RETIRED = ".retired"
TRACE = ".trace.json.gz"  # beside the record of a profiled run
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
    records = dict[str, Record]()
    retired_ids = set()
    for path in _json_files(folder):
        try:
            record = read_record(path)
        except InputError:
            raise
        except (OSError, ValueError):
            stored.damaged.append(path)
            continue
        if (twin := records.get(record.run_id)) and _measured(twin) != _measured(record):
            raise InputError(
                f"{stored.paths[record.run_id]} and {path} are the same run, but differ. Move the "
                "wrong one out of runs/."
            )
        records[record.run_id] = record
        stored.paths[record.run_id] = path
        if path.with_suffix(RETIRED).exists():
            retired_ids.add(record.run_id)
    for record in sorted(records.values(), key=lambda record: (record.started, record.run_id)):
        (stored.retired if record.run_id in retired_ids else stored.live).append(record)
    return stored


def _json_files(folder: Path, *above: Path) -> Iterator[Path]:
    """Follow links, and stop at a folder that cannot be read, whose records would seem missing."""
    real = folder.resolve()
    if real in above or not os.path.lexists(folder):
        return
    try:
        paths = sorted(folder.iterdir())
    except NotADirectoryError:
        return
    except OSError as error:
        raise InputError(
            f"{folder} cannot be read ({error.strerror}). Mend or remove it."
        ) from None
    for path in paths:
        if path.suffix == ".json":
            if not path.name.startswith("."):
                yield path
        elif path.suffix not in (RETIRED, older.IMPORTS, older.VARIABLES, ".gz"):
            yield from _json_files(path, *above, real)


def _measured(record: Record) -> dict[str, Any]:
    return record.model_dump(exclude={"imports", CHECKSUM})


def read_record(path: Path) -> Record:
    text = path.read_bytes()
    data = json.loads(text)
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has record format {version}, and this timetrial reads up to {FORMAT}. "
            "Upgrade timetrial."
        )
    if version is not None:
        checksum = data.pop(CHECKSUM, None)  # a user may remove it after an edit of their own
        if checksum is not None and checksum != _checksum(text):
            raise ValueError("the record has changed since it was written")
    record = Record.model_validate(data)
    older.complete(record, path)
    return record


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
    note = f"Retired on {datetime.now(UTC):%Y-%m-%d}. Delete this file to use the record again.\n"
    require_writable(path.parent)
    write_atomically(path.with_suffix(RETIRED), note)


def require_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is read-only. Make it writable, or work in a copy of it.")
