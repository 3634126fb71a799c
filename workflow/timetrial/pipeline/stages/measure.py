"""Prepare and do all runs on this machine. Each gets its receipt, as it would from `train`."""

from timetrial.common.files import write_atomically
from timetrial.launch.channel import InterruptedRunError
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import TRY_AGAIN, run_stage
from timetrial.records.crash import write_crash
from timetrial.running import study


def measure(scratch: Scratch) -> None:
    work = scratch.work()
    study.prepare(work)
    try:
        crashes = study.measure(work)
    except InterruptedRunError:
        raise SystemExit(TRY_AGAIN) from None
    for number in range(1, len(work.runs) + 1):
        write_crash(scratch.receipt(work.run_name(number)), crashes.get(number))
    write_atomically(scratch.work_file, work.model_dump_json())
    write_atomically(scratch.measured_file, "")


if __name__ == "__main__":
    run_stage(measure)
