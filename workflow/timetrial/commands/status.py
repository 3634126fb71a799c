"""`timetrial status`: what is measured, stale, failed or missing, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence

from timetrial.analysis.run_checks import FAILURES
from timetrial.common.machine import this_machine
from timetrial.common.messages import counted
from timetrial.data.source import sources_of
from timetrial.planning.memory import why_not_tried
from timetrial.planning.plan import plan_runs
from timetrial.planning.repeats import missing_runs, to_go_on_from, wanted_runs
from timetrial.planning.targets import with_targets
from timetrial.records.crash import read_crash
from timetrial.records.disturbance import clean_runs, counted_runs
from timetrial.records.format import Record
from timetrial.records.matching import cell_fingerprint, matching_records
from timetrial.records.store import read_records
from timetrial.running.freshness import caveats, find_stale
from timetrial.running.run import last_crash
from timetrial.running.terminal import aligned
from timetrial.running.work import state_folder
from timetrial.study.settings import Study
from timetrial.study.spec import Cell, checkpoint_folder


def status(typed: Study) -> str:
    typed = typed.model_copy(update={"measure": None})
    stored = read_records(typed.runs_dir)
    machine = this_machine()
    study = with_targets(typed, stored, machine)
    unserved = plan_runs(typed, stored, machine).unserved
    sources = sources_of(study)
    stale = {record.run_id: changed for record, changed in find_stale(study, stored, sources)}
    rows = []
    done = "projected" if study.forecast else "measured"
    matching = matching_records(study, stored.live, study.purposes[0])
    too_large = why_not_tried(study, matching)
    for cell, found in matching.items():
        records = to_go_on_from(study, found)
        findings = list(_findings(study, cell, records, stale, unserved)) or [(done, "")]
        if cell in too_large:
            findings = [("skipped", too_large[cell])]
        reasons = "; ".join(reason for _, reason in findings)
        wanted = wanted_runs(study, cell[0], study.purposes[0], records)
        runs = f"{len(counted_runs(study, records))} of {wanted}"
        rows.append([*cell, runs, findings[0][0], reasons])
    table = aligned(["Workload", "Target", "Recipe", "Runs", "State", "Why"], rows)
    states = Counter(row[4] for row in rows)
    tally = ", ".join(f"{count} {state}" for state, count in states.items())
    changed = (source.name for source in sources.values() if source.has_changed_files())
    unchecked = (
        f"'{name}' will be prepared again. That shows whether its records are stale."
        for name in dict.fromkeys(changed)
    )
    return "\n".join([table, "", f"{tally}.", *unchecked, *caveats(study, stored, [])])


def _findings(
    study: Study,
    cell: Cell,
    records: Sequence[Record],
    stale: dict[str, str],
    unserved: dict[str, str],
) -> Iterator[tuple[str, str]]:
    """States with their reasons, the most pressing first."""
    fingerprint = cell_fingerprint(study, cell, study.purposes[0])
    is_short = missing_runs(study, cell[0], study.purposes[0], records) > 0
    crash = read_crash(last_crash(state_folder(study.name), cell, fingerprint))
    if is_short and crash:
        yield "failed", f"{crash.reason} (log: {crash.log})"
    for failure, count in Counter(FAILURES[r.status] for r in records if r.status != "ok").items():
        yield "failed", f"{failure} in {counted(count, 'run')}"
    for changed, count in Counter(stale[r.run_id] for r in records if r.run_id in stale).items():
        yield "stale", f"{changed} has changed since {counted(count, 'run')}"
    if not is_short:
        return
    if any(checkpoint_folder(study.runs_dir, cell).glob(f"{fingerprint}-r*.pt")):
        yield "missing", "under way or interrupted, with a checkpoint"
    elif reason := next(filter(None, map(unserved.get, [*cell[:2], " on ".join(cell[:2])])), ""):
        yield "missing", reason
    elif disturbed := len(records) - len(clean_runs(study, records)):
        yield "missing", f"{counted(disturbed, 'disturbed run')} will be measured again"
    elif not crash:
        yield "missing", "not run yet with these settings"
