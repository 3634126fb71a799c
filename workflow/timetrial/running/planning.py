"""Work out what a call has to do, and refuse at once what cannot work."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from timetrial.analysis.external.published import require_readable
from timetrial.common.errors import InputError, about
from timetrial.common.machine import this_machine
from timetrial.common.messages import say
from timetrial.common.secrets import without_secrets
from timetrial.data.source import Source, sources_of
from timetrial.planning.plan import Plan, plan_runs, selected_cells
from timetrial.planning.targets import with_targets
from timetrial.publish.contents import figure_notebooks, require_own_notebooks
from timetrial.publish.themes import require_usable_theme
from timetrial.records.matching import all_matching
from timetrial.records.store import StoredRecords, read_records, require_writable
from timetrial.running.inputs import make_inputs, originals_for, require_enough_samples
from timetrial.running.locks import claim_study
from timetrial.running.preflight import check_commands, check_revisions
from timetrial.running.time_left import seconds_of
from timetrial.running.trials import as_trials
from timetrial.running.work import Work, new_call, state_folder
from timetrial.study.held_secrets import with_held_secrets
from timetrial.study.loading import require_no_variable
from timetrial.study.settings import NO_RUNS, Study

Goal = Literal["results", "data", "data and results", "trials"]
NO_DATA_HINT = " To rebuild the report from the records alone, add `--config measure=none`."


def plan(
    typed: Study,
    *,
    files: Sequence[Path] = (),
    settings: Sequence[str] = (),
    goal: Goal = "results",
    scheduler: str | None = None,
    state: Path | None = None,
    is_dry: bool = False,
) -> Work:
    """Lock the study, unless the call is dry, and find its missing runs, data and figures."""
    state = state or state_folder(typed.name)
    typed = with_held_secrets(typed)
    if not is_dry:
        claim_study(typed.name, state)
    stored = read_records(typed.runs_dir)
    machine = this_machine()
    study = with_targets(typed, stored, machine)
    if machine.unusable_gpu and not typed.targets and typed.measure != (NO_RUNS,):
        say(f"Warning: only the CPU is measured, because {machine.unusable_gpu}.")
    require_readable(study)
    require_own_notebooks(study)
    require_usable_theme(study.show)

    missing = Plan() if goal == "data" else plan_runs(typed, stored, machine, scheduler)
    work = Work(
        study=study,
        folder=new_call(state),
        runs=missing.runs,
        unserved=missing.unserved,
        scheduler=scheduler,
        files=[file.absolute() for file in files],
        settings=list(map(without_secrets, settings)),
    )
    if goal == "trials":
        work = as_trials(work)
    if not is_dry:
        for folder in {spec.folder for spec in work.runs}:
            require_writable(folder)
    _add_data(work, stored, wants_all=goal in ("data", "data and results"))
    records = all_matching(study, stored.live)
    has_forecasts = bool(study.forecast) or any(record.purpose.forecast for record in records)
    work.figures = figure_notebooks(study, has_forecasts, any(run.profile for run in records))
    work.seconds = {} if work.is_trial else seconds_of(records)
    check_revisions(study, work.runs)
    if not scheduler:
        check_commands(work.runs, machine)
    return work


def _add_data(work: Work, stored: StoredRecords, wants_all: bool) -> None:
    study = work.study
    sources = sources_of(study)
    if wants_all:
        work.needs_data = _selected_workloads(study)
    else:
        names = dict.fromkeys(spec.workload_name for spec in work.runs)
        work.needs_data = [name for name in names if name in study.built_in]
    _require_usable_data(work, stored, sources)
    work.may_be_stale = _measured_with_unprepared_data(study, stored, sources)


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
