"""Write a run's record. This is the only place that does."""

import sys
import tempfile
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from timetrial.common.files import discard
from timetrial.launch.channel import Channel
from timetrial.records.format import Record
from timetrial.records.parts import DatasetFacts, Hashes
from timetrial.records.protocol import PROTOCOL
from timetrial.records.store import record_text, write_record
from timetrial.study.spec import Spec

DRAFT = "draft.json"  # in the channel's folder, for the watchdog


class CrashError(Exception):
    """The run left no record."""


class Draft(BaseModel):
    """The fields of a record that are known before its run starts, and where the record goes."""

    fields: dict[str, Any]
    path: Path
    checkpoint: Path
    lock_failed: bool

    @classmethod
    def of(
        cls, spec: Spec, hashes: Hashes, facts: DatasetFacts | None, run_id: str, locked: bool
    ) -> Self:
        fields = {
            "protocol": PROTOCOL,
            "run_id": run_id,
            "fingerprint": spec.fingerprint,
            **dict(zip(("workload", "target", "recipe"), spec.cell, strict=True)),
            "repeat": spec.repeat,
            "turn": spec.turn,
            "purpose": spec.purpose,
            "started": datetime.now(UTC),
            "settings": spec.all_settings(),
            "dataset": facts,
            "hashes": asdict(hashes),
        }
        path = spec.record_path(run_id)
        return cls(fields=fields, path=path, checkpoint=spec.checkpoint, lock_failed=not locked)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / DRAFT).read_bytes())

    def save(self, channel: Channel) -> Path | None:
        """Add the run's measurement and write the record. None if the run sent no measurement."""
        if self.path.exists():
            return self.path
        if not (measured := channel.measurement()):
            return None
        hashes = self.fields["hashes"] | {"order": measured.pop("order_hash")}
        measured["environment"] = self.fields["settings"]["recipe"]["env"] | measured["environment"]
        record = Record.model_validate(self.fields | measured | {"hashes": hashes})
        record.hardware.lock_failed = self.lock_failed
        discard(reserve_file(self.checkpoint))
        try:
            write_record(record, self.path)
        except OSError as error:
            fix = _rescue(record, self.path)
            raise CrashError(f"its record could not be saved ({error.strerror}). {fix}") from None
        discard(self.checkpoint)
        return self.path


def reserve_file(checkpoint: Path) -> Path:
    """A file that holds space for the record, in case the disk fills up during the run."""
    return checkpoint.with_suffix(".reserve")


def _rescue(record: Record, path: Path) -> str:
    """Put the record in the temporary folder, or else on the screen. Returns what to do with it."""
    try:
        if not (rescued := Path(tempfile.gettempdir()) / path.name).exists():  # from an earlier try
            write_record(record, rescued)
        return f"Make room, and move {rescued} to {path.parent}."
    except OSError:
        print(record_text(record), file=sys.stderr)
        return f"Make room, and save the text above as {path}."
