"""Prepare the runs, and write the spec of each."""

from timetrial.common.files import write_atomically
from timetrial.pipeline.receipts import run_names
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.study import prepare


def freeze(scratch: Scratch) -> None:
    work = scratch.work()
    prepare(work)
    write_atomically(scratch.work_file, work.model_dump_json())
    for name, spec in run_names(work).items():
        write_atomically(scratch.spec_file(name), spec.model_dump_json(indent=1))


if __name__ == "__main__":
    run_stage(freeze)
