"""Add the runs that the last ones made necessary: after a pilot, and for disturbed runs."""

from collections import Counter

from timetrial.common.files import write_atomically
from timetrial.common.machine import this_machine
from timetrial.common.messages import counted, say
from timetrial.common.shares import percentage
from timetrial.pipeline.receipts import read_crash, run_names
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.planning.plan import plan_runs
from timetrial.planning.repeats import MOST_TRIES
from timetrial.records.store import read_records
from timetrial.study.spec import read_spec


def replan(scratch: Scratch, wave: str) -> None:
    """Write the specs of the new runs, and their names as this wave's file."""
    work = scratch.work()
    study = work.study
    earlier = run_names(work)
    name_of = {spec.cell: name for name, spec in earlier.items()}
    crashed = {
        (spec.cell, spec.purpose)
        for name, spec in earlier.items()
        if read_crash(scratch.receipt(name))
    }
    tried = Counter((spec.cell, spec.purpose) for spec in work.runs)
    for spec in plan_runs(study, read_records(study.runs_dir), this_machine(), work.scheduler).runs:
        # Without this limit, a model that rewrites a file that it imports would run for ever.
        most = MOST_TRIES * study.most_repeats(spec.workload_name, spec.purpose)
        if (spec.cell, spec.purpose) not in crashed and 0 < tried[spec.cell, spec.purpose] < most:
            store = read_spec(scratch.spec_file(name_of[spec.cell])).store
            work.runs.append(spec.model_copy(update={"store": store}))
    new = {name: spec for name, spec in run_names(work).items() if name not in earlier}
    for name, spec in new.items():
        write_atomically(scratch.spec_file(name), spec.model_dump_json(indent=1))
    again = sum(bool(spec.known_runs) for spec in new.values())
    if again:
        say(f"Measuring {counted(again, 'run')} again.")
    if len(new) > again:
        margin = percentage(study.margin)
        say(f"Adding {counted(len(new) - again, 'run')}, for a margin of {margin}.")
    write_atomically(scratch.work_file, work.model_dump_json())
    write_atomically(scratch.wave_file(wave), "\n".join(new))


if __name__ == "__main__":
    run_stage(replan)
