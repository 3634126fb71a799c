"""Do one run. A crash goes into its receipt, since a failed job would block the report."""

import time
from contextlib import nullcontext, suppress
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import write_atomically
from timetrial.common.locks import exclusively
from timetrial.launch.channel import InterruptedRunError
from timetrial.launch.launcher import Launcher
from timetrial.launch.recording import CrashError
from timetrial.pipeline import console
from timetrial.pipeline.locks import this_hardware
from timetrial.pipeline.receipts import last_receipt, run_number
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.pipeline.time_left import note_seconds, seconds_so_far, time_left
from timetrial.records.crash import Crash
from timetrial.records.store import read_record, read_records
from timetrial.study.spec import Spec, read_spec

TRY_AGAIN = 75  # EX_TEMPFAIL


def train(scratch: Scratch, run: str, log: str) -> None:
    work, spec, receipt = scratch.work(), read_spec(scratch.spec_file(run)), ""
    noun = "Trial" if spec.trial else "Run"
    number, seconds = run_number(run), work.seconds | seconds_so_far(scratch)
    left = not work.scheduler and time_left(work.runs[number - 1 :], seconds)
    title = f"{noun} {number} of {len(work.runs)}: {spec.label}"
    display = console.RunDisplay(f"{title} ({left})" if left else title)
    try:
        # A job of a controller that has died may still be on this run, and on its checkpoint.
        with (
            exclusively(spec.checkpoint.with_suffix(".lock")),
            nullcontext(True) if work.scheduler else this_hardware() as locked,
        ):
            start = time.monotonic()
            display.finish(_measure_unless_done(spec, Path(log), display, locked))
            with suppress(OSError):  # the disk may be full
                note_seconds(scratch, spec, time.monotonic() - start)
    except InterruptedRunError as stop:
        again = "starts again" if spec.store is None else "goes on from its last checkpoint"
        display.finish(f"{stop}; the next try {again}")
        raise SystemExit(TRY_AGAIN) from None
    except (CrashError, InputError) as error:
        display.finish(f"crashed: {error}")
        receipt = Crash(run=spec.label, reason=str(error), log=log).model_dump_json()
    if not spec.trial:
        write_atomically(last_receipt(work.study.name, spec.cell, spec.fingerprint), receipt)
    write_atomically(scratch.receipt(run), receipt)


def _measure_unless_done(spec: Spec, log: Path, display: console.RunDisplay, locked: bool) -> str:
    new = (r for r in read_records(spec.folder).live if r.run_id not in spec.known_runs)
    if (spec.fingerprint, spec.repeat) in {(record.fingerprint, record.repeat) for record in new}:
        return "it has been recorded in the meantime"
    with log.open("w") as output:
        record = Launcher(spec, output, display.update, locked=locked).launch()
    assert record
    return "done" if spec.trial else console.run_result(read_record(record))


if __name__ == "__main__":
    run_stage(train)
