"""`timetrial status`: what is measured, stale, failed or missing, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence

from timetrial.analysis.checks import FAILURES
from timetrial.data.source import sources_of
from timetrial.pipeline import console
from timetrial.pipeline.freshness import caveats, find_stale
from timetrial.pipeline.scratch import Scratch, crash_file
from timetrial.study.crash import Crash
from timetrial.study.machine import this_machine
from timetrial.study.plan import cell_fingerprint, matching_records, plan_runs, with_targets
from timetrial.study.record import Record
from timetrial.study.settings import Study
from timetrial.study.shelf import read_shelf
from timetrial.study.spec import Cell, checkpoint_folder
from timetrial.study.words import counted


def status(typed: Study) -> str:
    typed = typed.model_copy(update={"measure": None})
    shelf, machine = read_shelf(typed.runs_dir), this_machine()
    study, unserved = with_targets(typed, shelf, machine), plan_runs(typed, shelf, machine).unserved
    sources = sources_of(study)
    stale = {record.run_id: changed for record, changed in find_stale(study, shelf, sources)}
    rows, done = [], "projected" if study.forecast else "measured"
    for cell, records in matching_records(study, shelf.live, study.purposes[0]).items():
        findings = list(_findings(study, cell, records, stale, unserved)) or [(done, "")]
        reasons = "; ".join(reason for _, reason in findings)
        runs = f"{len(records)} of {study.repeats_of(cell[0], study.purposes[0])}"
        rows.append([*cell, runs, findings[0][0], reasons])
    table = console.aligned(["Workload", "Target", "Recipe", "Runs", "State", "Why"], rows)
    tally = ", ".join(
        f"{count} {state}" for state, count in Counter(row[4] for row in rows).items()
    )
    changed = (source.name for source in sources.values() if source.has_changed_files())
    unchecked = (
        f"'{name}' will be prepared again. That shows whether its records are stale."
        for name in dict.fromkeys(changed)
    )
    return "\n".join([table, "", f"{tally}.", *unchecked, *caveats(study, shelf, [])])


def _findings(
    study: Study,
    cell: Cell,
    records: Sequence[Record],
    stale: dict[str, str],
    unserved: dict[str, str],
) -> Iterator[tuple[str, str]]:
    """States with their reasons, the most pressing first."""
    fingerprint = cell_fingerprint(study, cell, study.purposes[0])
    is_short = len(records) < study.repeats_of(cell[0], study.purposes[0])
    crash = crash_file(Scratch.root(study.name), cell, fingerprint)
    if is_short and crash.exists() and (text := crash.read_bytes()):
        last = Crash.model_validate_json(text)
        yield "failed", f"{last.reason} (log: {last.log})"
    for failure, count in Counter(FAILURES[r.status] for r in records if r.status != "ok").items():
        yield "failed", f"{failure} in {counted(count, 'run')}"
    for changed, count in Counter(stale[r.run_id] for r in records if r.run_id in stale).items():
        yield "stale", f"{changed} has changed since {counted(count, 'run')}"
    if not is_short:
        return
    if any(checkpoint_folder(study.runs_dir, cell).glob(f"{fingerprint}-r*.pt")):
        yield "missing", "under way or interrupted, with a checkpoint"
    elif reason := unserved.get(cell[1]) or unserved.get(f"{cell[0]} on {cell[1]}"):
        yield "missing", reason
    elif not (crash.exists() and crash.stat().st_size):
        yield "missing", "not run yet with these settings"
