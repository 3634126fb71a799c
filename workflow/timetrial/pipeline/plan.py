"""Plan one invocation of Snakemake while the Snakefile is read, and refuse what cannot work."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from timetrial.common.errors import exit_on_input_error
from timetrial.common.files import CALL_VARIABLE, write_atomically
from timetrial.common.messages import say
from timetrial.data.source import Source, sources_of
from timetrial.launch.environment import note_users_threads
from timetrial.pipeline.invocation import Invocation
from timetrial.pipeline.request import Request, read_request
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import SNAKEMAKE_VARIABLE
from timetrial.records.store import read_records
from timetrial.running import console, dry_run
from timetrial.running.freshness import outcome_of
from timetrial.running.inputs import inputs_for
from timetrial.running.planning import plan
from timetrial.running.preflight import check_models
from timetrial.running.work import DOCUMENTS, Work, read_outcome
from timetrial.study.loading import load_study


def plan_invocation(workflow: Any, config: Mapping[str, Any]) -> Invocation:
    if not workflow.is_main_process:  # a cluster job reads the Snakefile again, for the same plan
        scratch = Scratch(Path(os.environ[CALL_VARIABLE]))
        is_deployed = bool(workflow.deployment_settings.deployment_method)
        return Invocation(scratch.work(), scratch, scratch, is_deployed=is_deployed)
    with exit_on_input_error():
        invocation = plan_request(read_request(workflow, config))
    note_users_threads()
    os.environ[CALL_VARIABLE] = str(invocation.scratch.folder)
    os.environ[SNAKEMAKE_VARIABLE] = str(os.getpid())
    return invocation


def plan_request(request: Request) -> Invocation:
    work = plan(
        load_study(request.files, request.overrides, alone=request.is_module),
        files=request.files,
        settings=request.settings,
        goal=request.goal,
        scheduler=request.scheduler,
        is_dry=request.is_dry,
    )
    work.slurm_extra = request.slurm_extra
    study = work.study
    sources = sources_of(study)
    if request.shows_plan:
        dry_run.describe(work, sources)
    if request.is_dry or work.scheduler or not _is_checked_soon(work, sources):
        check_models(work.runs, work.checked_folder, on_cluster=bool(work.scheduler))

    scratch = Scratch(work.folder)
    invocation = Invocation(work, scratch, scratch, sources, request.is_deployed)
    if not (work.runs or work.needs_data or work.may_be_stale or request.goal == "data"):
        outcome = outcome_of(study, read_records(study.runs_dir), sources)
        if earlier := _that_published(work, outcome.digest):
            invocation.published = earlier
            work.folder = earlier.folder
            earlier.problem_file.unlink(missing_ok=True)
            if not request.shows_plan:
                console.unserved(work)
            console.warnings(work, outcome)
            say(f"No new runs or records. Report: {study.results / 'report.html'}")
    if invocation.published == scratch or not request.is_dry:
        write_atomically(invocation.published.work_file, work.model_dump_json())
    return invocation


def _is_checked_soon(work: Work, sources: Mapping[str, Source]) -> bool:
    """Whether the models can wait for their check, since no data takes long to fetch or prepare.

    Otherwise they are checked at once, so that a misspelt name does not cost a long download.
    """
    real = [name for name in work.needs_data if not sources[name].is_generated]
    inputs = inputs_for(work.model_copy(update={"needs_data": real}), sources)
    return all(each.path.exists() for each in inputs)


def _that_published(work: Work, report: str) -> Scratch | None:
    """The scratch folder of an earlier call that built this very report."""
    tables = work.study.results / "tables"
    for call in work.folder.parent.glob("call-*"):
        with suppress(OSError, ValueError):
            documents = (call / DOCUMENTS).read_text().split()  # which are no rule's outputs
            are_there = all((tables / name).exists() for name in documents)
            if read_outcome(call).digest == report and are_there:
                return Scratch(call)
    return None
