"""Plan one invocation of Snakemake while the Snakefile is read, and refuse what cannot work."""

import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from timetrial.analysis.external.published import require_readable
from timetrial.common.errors import InputError, about, exit_on_input_error
from timetrial.common.files import CALL_VARIABLE, write_atomically
from timetrial.common.machine import this_machine
from timetrial.common.messages import say
from timetrial.common.secrets import without_secrets
from timetrial.data.source import Source, sources_of
from timetrial.launch.environment import note_users_threads
from timetrial.pipeline import console, dry_run, trials
from timetrial.pipeline.freshness import caveats, find_stale, report_digest
from timetrial.pipeline.inputs import inputs_for, make_inputs, originals_for, require_enough_samples
from timetrial.pipeline.invocation import Invocation
from timetrial.pipeline.locks import claim_study
from timetrial.pipeline.preflight import (
    check_commands,
    check_models,
    check_revisions,
    is_checked_with_its_files,
)
from timetrial.pipeline.request import Request, read_request
from timetrial.pipeline.scratch import Scratch, Work
from timetrial.pipeline.time_left import seconds_of
from timetrial.planning.plan import Plan, plan_runs, selected_cells
from timetrial.planning.targets import with_targets
from timetrial.publish.contents import figure_notebooks, require_own_notebooks
from timetrial.publish.themes import require_usable_theme
from timetrial.records.matching import all_matching
from timetrial.records.staleness import complete_old_records
from timetrial.records.store import StoredRecords, read_records, require_writable
from timetrial.study.held_secrets import with_held_secrets
from timetrial.study.loading import load_study, require_no_variable
from timetrial.study.settings import NO_RUNS, Study

NO_DATA_HINT = " To rebuild the report from the records alone, add `--config measure=none`."


def plan_invocation(workflow: Any, config: Mapping[str, Any]) -> Invocation:
    if not workflow.is_main_process:  # a cluster job reads the Snakefile again, for the same plan
        scratch = Scratch(Path(os.environ[CALL_VARIABLE]))
        return Invocation(scratch.work(), scratch, scratch)
    with exit_on_input_error():
        invocation = plan_request(read_request(workflow, config))
    note_users_threads()
    os.environ[CALL_VARIABLE] = str(invocation.scratch.folder)
    return invocation


def plan_request(request: Request) -> Invocation:
    typed = load_study(request.files, request.overrides, alone=request.is_module)
    typed = with_held_secrets(typed)
    if not request.is_dry:
        claim_study(typed.name)
    stored = read_records(typed.runs_dir)
    machine = this_machine()
    study = with_targets(typed, stored, machine)
    sources = sources_of(typed)
    if machine.unusable_gpu and not typed.targets and typed.measure != (NO_RUNS,):
        say(f"Warning: only the CPU is measured, because {machine.unusable_gpu}.")
    if not request.is_dry:
        complete_old_records(study, stored)
    require_readable(study)
    require_own_notebooks(study)
    require_usable_theme(study.show)

    scratch = Scratch(Scratch.root(study.name) / f"call-{uuid.uuid4().hex[:8]}")
    only_data = list(request.goals) == ["prepare"]
    plan = Plan() if only_data else plan_runs(typed, stored, machine, request.scheduler)
    work = _work_of(request, study, plan, scratch)
    _require_usable_data(work, stored, sources)
    work.may_be_stale = _measured_with_unprepared_data(study, stored, sources)
    records = all_matching(study, stored.live)
    has_forecasts = bool(study.forecast) or any(record.purpose.forecast for record in records)
    work.figures = figure_notebooks(study, has_forecasts, any(run.profile for run in records))
    work.seconds = {} if work.is_trial else seconds_of(records)
    if request.shows_plan:
        dry_run.describe(work, sources)
    check_revisions(study, work.runs)
    if not work.scheduler:
        check_commands(work.runs, machine)
    if request.is_dry or not _is_checked_soon(work, sources):
        check_models(work.runs, scratch.checked_folder, on_cluster=bool(work.scheduler))

    invocation = Invocation(work, scratch, scratch, sources)
    if not (work.runs or work.needs_data or work.may_be_stale or only_data):
        notes = caveats(study, stored, find_stale(study, stored, sources))
        if earlier := _that_published(report_digest(study, stored, notes), scratch):
            invocation.published = earlier
            earlier.problem_file.unlink(missing_ok=True)
            if not request.shows_plan:
                console.unserved(work)
            console.warnings(work, notes)
            say(f"No new runs or records. Report: {study.results / 'report.html'}")
    if invocation.published == scratch or not request.is_dry:
        write_atomically(invocation.published.work_file, work.model_dump_json())
    return invocation


def _work_of(request: Request, study: Study, plan: Plan, scratch: Scratch) -> Work:
    """The runs and the data that the goals on the command line call for."""
    work = Work(
        study=study,
        runs=plan.runs,
        unserved=plan.unserved,
        scheduler=request.scheduler,
        slurm_extra=request.slurm_extra,
        files=[file.absolute() for file in request.files],
        settings=list(map(without_secrets, request.settings)),
    )
    if "check" in request.goals:
        work = trials.as_trials(work, scratch)
    if not request.is_dry:
        for folder in {spec.folder for spec in work.runs}:
            require_writable(folder)
    if "prepare" in request.goals:
        work.needs_data = _selected_workloads(study)
    else:
        names = dict.fromkeys(spec.workload_name for spec in work.runs)
        work.needs_data = [name for name in names if name in study.built_in]
    return work


def _is_checked_soon(work: Work, sources: Mapping[str, Source]) -> bool:
    """Whether `freeze` will check models, with nothing to fetch or to prepare before that.

    Otherwise they are checked at once, so that a misspelt name does not cost a long download.
    """
    if not any(map(is_checked_with_its_files, work.runs)):
        return False
    return all(each.path.exists() for each in inputs_for(work, sources))


def _that_published(report: str, beside: Scratch) -> Scratch | None:
    """The scratch folder of an earlier invocation that built this very report."""
    for scratch in map(Scratch, beside.folder.parent.glob("call-*")):
        with suppress(OSError, ValueError):
            if scratch.outcome().digest == report:
                return scratch
    return None


def _selected_workloads(study: Study) -> list[str]:
    """Those that `measure` selects, whatever hardware is here: this may be a login node."""
    if study.measure == (NO_RUNS,):
        return []
    with about("measure: "):
        selected = {cell[0] for cell in selected_cells(study, study.measure or ())}
    return [name for name in study.built_in if name in selected]


def _require_usable_data(work: Work, stored: StoredRecords, sources: Mapping[str, Source]) -> None:
    if work.needs_data:
        require_no_variable("data_dir", work.study.data_dir)
    for name in work.needs_data:
        try:
            sources[name].require_fit(name)
        except InputError as error:
            hint = NO_DATA_HINT if stored.live and not sources[name].root.exists() else ""
            raise InputError(f"{error}{hint}") from None
    make_inputs(each for each in originals_for(work, sources) if each.is_users)
    manifests = {name: sources[name].manifest() for name in work.needs_data}
    for spec in work.runs:
        if manifest := manifests.get(spec.workload_name):
            require_enough_samples(spec, manifest)


def _measured_with_unprepared_data(
    study: Study, stored: StoredRecords, sources: Mapping[str, Source]
) -> list[str]:
    """Workloads whose data is here, and must be prepared to see if it has changed."""
    if study.measure == (NO_RUNS,):
        return []
    names = []
    measured = {record.workload for record in all_matching(study, stored.live)}
    for name in sorted(measured & sources.keys()):
        source = sources[name]
        with suppress(InputError):  # without its data, a measured workload is still reported
            source.require_fit(name)
            if (source.dataset.path or not source.needs_download) and not source.manifest():
                names.append(name)
    return names
