"""Write a run's record. This is the only place that does."""

import gzip
import shutil
import sys
import tempfile
import uuid
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from timetrial.common.errors import InputError
from timetrial.common.files import HASH_LENGTH, atomic_file, discard
from timetrial.common.secrets import SECRET_RULES
from timetrial.launch.channel import Channel
from timetrial.launch.compile_cache import WAS_WARM
from timetrial.records.format import Record
from timetrial.records.parts import DatasetFacts, Hashes, Profile
from timetrial.records.protocol import PROTOCOL
from timetrial.records.store import TRACE, record_text, write_record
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
    def of(cls, spec: Spec, hashes: Hashes, facts: DatasetFacts | None, locked: bool) -> Self:
        run_id = uuid.uuid4().hex[:HASH_LENGTH]
        fields = {
            "protocol": PROTOCOL,
            "variable_rules": SECRET_RULES,
            "run_id": run_id,
            "fingerprint": spec.fingerprint,
            "workload": spec.workload_name,
            "target": spec.target_name,
            "recipe": spec.recipe,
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

    def write(self, folder: Path) -> None:
        (folder / DRAFT).write_text(self.model_dump_json(), encoding="utf-8")

    def save(self, channel: Channel) -> Path | None:
        """Add the run's measurement and write the record. None if the run sent no measurement."""
        if self.path.exists():  # it was saved while the run's processes were leaving
            return self.path
        if not (measured := channel.measurement()):
            return None
        record = self._completed(measured)
        if record.effective.compile:
            record.effective.compile_cache = (
                "warm" if (channel.folder / WAS_WARM).exists() else "cold"
            )
        if record.purpose.explain and record.status == "ok":
            record.profile = _profile(channel, record, self.path)
        discard(reserve_file(self.checkpoint))  # which frees the space for the record
        try:
            write_record(record, self.path)
        except OSError as error:
            fix = _rescue(record, self.path)
            raise CrashError(f"its record could not be saved ({error.strerror}). {fix}") from None
        for file in self.checkpoint.parent.glob(f"{self.checkpoint.name}*"):  # with its shards
            discard(file)
        return self.path

    def _completed(self, measured: dict[str, Any]) -> Record:
        """Join the draft's fields and the measured ones. Three fields get parts from both."""
        fields = self.fields | measured
        order_hash = fields.pop("order_hash")
        recipes_variables = self.fields["settings"]["recipe"]["env"]
        fields["hashes"] = self.fields["hashes"] | {"order": order_hash}
        fields["environment"] = recipes_variables | measured["environment"]
        fields["hardware"] = measured["hardware"] | {"lock_failed": self.lock_failed}
        return Record.model_validate(fields)


def _profile(channel: Channel, record: Record, path: Path) -> Profile:
    """Read the run's trace, and keep it beside the record."""
    from timetrial.traces.profile import profile_of

    if channel.no_trace.exists():
        return Profile(why_none=channel.no_trace.read_text(encoding="utf-8"))
    if not channel.trace.exists():
        why = record.script and record.script.why_whole
        return Profile(why_none=why or "it ended before a step was profiled")
    with (
        suppress(OSError),  # the table matters more
        channel.trace.open("rb") as trace,
        atomic_file(path.with_suffix(TRACE)) as file,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed,
    ):
        shutil.copyfileobj(trace, packed)
    try:
        return profile_of(channel.trace)
    except InputError as error:
        return Profile(why_none=f"its trace could not be read: {str(error).partition(': ')[2]}")


def reserve_file(checkpoint: Path) -> Path:
    """A file that holds space for the record, in case the disk fills up during the run."""
    return checkpoint.with_suffix(".reserve")


def _rescue(record: Record, path: Path) -> str:
    """Put the record in the temporary folder, or else on the screen. Returns what to do with it."""
    try:
        rescued = Path(tempfile.gettempdir()) / path.name
        if not rescued.exists():  # an earlier try may have put it there
            write_record(record, rescued)
        return f"Make room, and move {rescued} to {path.parent}."
    except OSError:
        print(record_text(record), file=sys.stderr)
        return f"Make room, and save the text above as {path}."
