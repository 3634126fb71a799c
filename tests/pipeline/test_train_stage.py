"""The job of one run, when a scheduler starts it a second time."""

from pathlib import Path

import made_up
from made_up import LAPTOP, ONE_THREAD, save
from timetrial.pipeline.receipts import run_names
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages.train import train
from timetrial.planning.plan import plan_runs
from timetrial.records.crash import read_crash
from timetrial.records.store import StoredRecords
from timetrial.running.work import Work


def test_a_run_that_has_crashed_is_not_done_again_in_that_invocation():
    workloads = {"w": {"command": "sh -c 'echo try >> tries; exit 1'", "writes": "real"}}
    study = made_up.study(workloads=workloads, targets={"slow": ONE_THREAD}, repeats=1)
    runs = plan_runs(study, StoredRecords(), LAPTOP).runs
    work = Work(study=study, folder=Path("call"), runs=runs, scheduler="slurm")
    scratch = Scratch(Path("call"))
    (name,) = run_names(work)
    save(scratch.work_file, work.model_dump_json())
    for _ in range(2):
        train(scratch, name)
        assert read_crash(scratch.receipt(name))
        scratch.receipt(name).unlink()  # as Snakemake does with the output of a failed job
    assert Path("tries").read_text() == "try\n"
