"""Run a study: plan its missing runs, prepare them, measure them, and publish the results.

`timetrial time` calls `run_study`, and `timetrial compare` plans and measures each round. Snakemake
calls the same functions in its jobs. docs/how-a-run-works.md follows a run.
"""

from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from timetrial.common.files import remove_folder
from timetrial.common.machine import this_machine
from timetrial.common.messages import say
from timetrial.data.source import sources_of
from timetrial.planning.plan import plan_runs
from timetrial.planning.repeats import MOST_TRIES
from timetrial.records.crash import Crash
from timetrial.records.store import read_records
from timetrial.running import console, publishing
from timetrial.running.inputs import inputs_for, make_inputs, with_store
from timetrial.running.planning import plan
from timetrial.running.prediction import with_predictions
from timetrial.running.preflight import check_models, is_checked_with_its_files
from timetrial.running.run import Describe, in_a_study, run_planned
from timetrial.running.work import Work
from timetrial.study.settings import Study
from timetrial.study.spec import Spec


def run_study(study: Study, files: list[Path], settings: list[str]) -> tuple[Work, list[Crash]]:
    """`files` and `settings` are where the study came from, for the commands in its messages."""
    work = plan(study, files=files, settings=settings)
    try:
        prepare(work)
        crashes = measure(work)
    finally:
        discard_downloads(work)
    publishing.publish(work)
    return work, list(crashes.values())


def prepare(work: Work) -> None:
    """Make what the runs read and check their models, so that nothing fails after hours."""
    sources = sources_of(work.study)
    check = partial(check_models, passed=work.checked_folder, on_cluster=bool(work.scheduler))
    with ThreadPoolExecutor(1) as pool:  # most models can be checked while their data is made
        early = pool.submit(check, [run for run in work.runs if not is_checked_with_its_files(run)])
        make_inputs(inputs_for(work, sources))
    early.result()
    for index, spec in enumerate(work.runs):
        if spec.workload_name in sources:
            work.runs[index] = with_store(spec, sources[spec.workload_name])
    check(work.runs)
    if work.scheduler:
        work.runs = with_predictions(work.runs)


def measure(
    work: Work, describe: Describe = in_a_study, stops_at_a_crash: bool = False
) -> dict[int, Crash]:
    """Do the runs in turn, and then those that they call for. Returns the crashes by number."""
    crashes = {}
    number = 0
    while number < len(work.runs):
        number += 1
        if crash := run_planned(work, number, *describe(work, number)):
            crashes[number] = crash
            if stops_at_a_crash:
                break
            say(f"  {crash.reason}")
        if number == len(work.runs) and not work.is_trial:
            add_runs(work, crashes)
    return crashes


def add_runs(work: Work, crashed: Collection[int]) -> None:
    """Plan again, since a pilot or a disturbed run may call for more. A crash is not retried."""
    study = work.study
    stores = {spec.cell: spec.store for spec in work.runs}
    tried = Counter((spec.cell, spec.purpose) for spec in work.runs)
    failed = {(work.runs[number - 1].cell, work.runs[number - 1].purpose) for number in crashed}
    added: list[Spec] = []
    for spec in plan_runs(study, read_records(study.runs_dir), this_machine(), work.scheduler).runs:
        # Without this limit, a model that rewrites a file that it imports would run for ever.
        most = MOST_TRIES * study.most_repeats(spec.workload_name, spec.purpose)
        if (spec.cell, spec.purpose) not in failed and 0 < tried[spec.cell, spec.purpose] < most:
            added.append(spec.model_copy(update={"store": stores[spec.cell]}))
    console.added_runs(study, added)
    work.runs += added


def discard_downloads(work: Work) -> None:
    """Delete what commands have downloaded, which is kept only until the last run."""
    for folder in {spec.downloads for spec in work.runs}:
        remove_folder(folder)
