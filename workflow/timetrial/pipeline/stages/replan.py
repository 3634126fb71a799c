"""Add the runs that the last ones have called for, and name them in this wave's file."""

from timetrial.common.files import write_atomically
from timetrial.pipeline.receipts import run_names, run_number
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.records.crash import read_crash
from timetrial.running.study import add_runs


def replan(scratch: Scratch, wave: str) -> None:
    work = scratch.work()
    earlier = run_names(work)
    add_runs(work, [run_number(name) for name in earlier if read_crash(scratch.receipt(name))])
    new = {name: spec for name, spec in run_names(work).items() if name not in earlier}
    for name, spec in new.items():
        write_atomically(scratch.spec_file(name), spec.model_dump_json(indent=1))
    write_atomically(scratch.work_file, work.model_dump_json())
    write_atomically(scratch.wave_file(wave), "\n".join(new))


if __name__ == "__main__":
    run_stage(replan)
