"""Plan one call of Snakemake, while the Snakefile is read."""

import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from timetrial.analysis.published import require_readable
from timetrial.data.source import Source, distinct, sources_of
from timetrial.pipeline import check, console
from timetrial.pipeline.call import Call
from timetrial.pipeline.freshness import caveats, find_stale, report_digest
from timetrial.pipeline.locks import claim_study
from timetrial.pipeline.preflight import rehearse_new, require_enough_samples
from timetrial.pipeline.request import Request, read_request
from timetrial.pipeline.scratch import Scratch, Work
from timetrial.publish.contents import notebooks_for, require_own_notebooks
from timetrial.study.errors import InputError, about, exit_on_input_error
from timetrial.study.files import CALL_VARIABLE, write_atomically
from timetrial.study.loading import load_study
from timetrial.study.machine import this_machine
from timetrial.study.plan import Plan, matching_records, plan_runs, selected_cells, with_targets
from timetrial.study.settings import NO_RUNS, Study
from timetrial.study.shelf import Shelf, read_shelf

NO_DATA_HINT = " To rebuild the report from the records alone, add `--config measure=none`."


def plan_call(workflow: Any, config: Mapping[str, Any]) -> Call:
    """As a module, the study is the `config` that it is given. Else the files are read again."""
    is_module, typed = workflow.modifier.namespace is not None, workflow.config_settings
    # A cluster job reads the Snakefile again, and must find the same plan.
    if not workflow.is_main_process:
        scratch = Scratch(Path(os.environ[CALL_VARIABLE]))
        return Call(scratch.work(), scratch, scratch)
    with exit_on_input_error():
        call = _plan(
            read_request(typed.configfiles, config if is_module else typed.config), is_module
        )
    os.environ[CALL_VARIABLE] = str(call.scratch.folder)
    return call


def _plan(request: Request, is_module: bool) -> Call:
    typed = load_study(request.files, request.overrides, alone=is_module)
    if not request.is_dry:
        claim_study(typed.name, jobs_are_local=not request.scheduler)
    shelf, machine = read_shelf(typed.runs_dir), this_machine()
    study, sources = with_targets(typed, shelf, machine), sources_of(typed)
    require_readable(study)
    require_own_notebooks(study)
    scratch = Scratch(Scratch.root(study.name) / f"call-{uuid.uuid4().hex[:8]}")
    only_data = list(request.goals) == ["prepare"]
    plan = Plan() if only_data else plan_runs(typed, shelf, machine, request.scheduler)
    work = Work(
        study=study,
        runs=plan.runs,
        unserved=plan.unserved,
        scheduler=request.scheduler,
        files=[file.absolute() for file in request.files],
        settings=[]
        if is_module
        else [f"{k}={v}" for k, v in request.overrides.items() if k != "measure"],
    )
    if "check" in request.goals:
        work = check.as_trials(work, scratch)
    work.needs_data = list(dict.fromkeys(spec.workload_name for spec in work.runs))
    if "prepare" in request.goals:
        work.needs_data = _selected_workloads(study)
    _require_usable_data(work, shelf, sources)
    names = [*work.needs_data, *_measured_with_data_at_hand(study, shelf, sources)]
    to_prepare = [s for s in distinct(sources[name] for name in names) if not s.manifest()]
    rehearse_new(work.runs, scratch.folder.parent / "rehearsed", models_only=bool(work.scheduler))

    matching = chain.from_iterable(matching_records(study, shelf.live, None).values())
    has_forecasts = bool(study.forecast) or any(record.purpose.forecast for record in matching)
    call = Call(work, scratch, scratch, to_prepare, notebooks_for(study, has_forecasts))
    if not work.runs and not call.data_receipts and not only_data:
        notes = caveats(study, shelf, find_stale(study, shelf, sources))
        if earlier := _call_that_published(report_digest(study, shelf, notes), scratch):
            call.published = earlier
            earlier.problem_file.unlink(missing_ok=True)
            console.warnings(work, notes)
            console.say(f"No new runs or records. Report: {study.results / 'report.html'}")
            return call
    write_atomically(scratch.work_file, work.model_dump_json())
    return call


def _call_that_published(digest: str, beside: Scratch) -> Scratch | None:
    for scratch in map(Scratch, beside.folder.parent.glob("call-*")):
        if (outcome := scratch.outcome()) and outcome.digest == digest:
            return scratch
    return None


def _selected_workloads(study: Study) -> list[str]:
    """Whatever hardware is here: a login node has none of the targets'."""
    if study.measure == (NO_RUNS,):
        return []
    with about("measure: "):
        selected = {cell[0] for cell in selected_cells(study, study.measure or ())}
    return [name for name in study.workloads if name in selected]


def _require_usable_data(work: Work, shelf: Shelf, sources: Mapping[str, Source]) -> None:
    for name in work.needs_data:
        try:
            sources[name].require_fit(name)
        except InputError as error:
            hint = NO_DATA_HINT if shelf.live and not sources[name].root.exists() else ""
            raise InputError(f"{error}{hint}") from None
    manifests = {name: sources[name].manifest() for name in work.needs_data}
    for spec in work.runs:
        if manifest := manifests.get(spec.workload_name):
            require_enough_samples(spec, manifest)


def _measured_with_data_at_hand(
    study: Study, shelf: Shelf, sources: Mapping[str, Source]
) -> list[str]:
    """Their data is prepared too, to see whether it has changed since."""
    if study.measure == (NO_RUNS,):
        return []
    names = []
    cells = matching_records(study, shelf.live, None)
    for name in {cell[0] for cell, found in cells.items() if found}:
        with suppress(InputError):  # without its data, a measured workload is still reported
            sources[name].require_fit(name)
            if sources[name].dataset.path or not sources[name].needs_download:
                names.append(name)
    return sorted(names)
