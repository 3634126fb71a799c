"""The job of one run. A crash goes into its receipt, as a failed job would block the report."""

import sys
from contextlib import nullcontext
from pathlib import Path

from timetrial.measure.handover import InterruptedRunError
from timetrial.measure.launch import CrashError, launch
from timetrial.pipeline import console
from timetrial.pipeline.locks import this_hardware
from timetrial.pipeline.scratch import Scratch, crash_file, run_number
from timetrial.study.crash import Crash
from timetrial.study.errors import InputError
from timetrial.study.files import exclusively, write_atomically
from timetrial.study.shelf import read_record, read_shelf
from timetrial.study.spec import Spec, read_spec

TRY_AGAIN = 75  # EX_TEMPFAIL


def train(scratch: Scratch, log: Path, run: str, runs: str) -> None:
    spec, receipt = read_spec(scratch.spec_file(run)), ""
    noun = "Trial" if spec.trial else "Run"
    display = console.RunDisplay(f"{noun} {run_number(run)} of {runs}: {spec.label}")
    try:
        # A job of a controller that has died may still be on this run, and on its checkpoint.
        with (
            exclusively(spec.checkpoint.with_suffix(".lock")),
            nullcontext() if scratch.work().scheduler else this_hardware(),
        ):
            display.finish(_measure_unless_done(spec, log, display))
    except InterruptedRunError as stop:
        display.finish(f"{stop}; the next try goes on from its last checkpoint")
        sys.exit(TRY_AGAIN)
    except (CrashError, InputError) as error:
        display.finish(f"crashed: {error}")
        receipt = Crash(run=spec.label, reason=str(error), log=str(log)).model_dump_json()
    if not spec.trial:  # kept beyond this call, for `timetrial status`
        write_atomically(crash_file(scratch.folder.parent, spec.cell, spec.fingerprint), receipt)
    write_atomically(scratch.receipt("train", run), receipt)


def _measure_unless_done(spec: Spec, log: Path, display: console.RunDisplay) -> str:
    done = {(record.fingerprint, record.repeat) for record in read_shelf(spec.folder).live}
    if (spec.fingerprint, spec.repeat) in done:
        return "it has been recorded in the meantime"
    with log.open("w") as output:
        record = launch(spec, output, display.update)
    assert record
    return "done" if spec.trial else console.run_result(read_record(record))
