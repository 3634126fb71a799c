"""`timetrial redo`: retire records, so that Snakemake measures them again."""

from collections.abc import Sequence
from pathlib import Path

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import this_machine
from timetrial.common.messages import counted
from timetrial.data.source import sources_of
from timetrial.planning.plan import plan_runs, selected_cells
from timetrial.planning.targets import with_targets
from timetrial.records.hardware import hardware_of
from timetrial.records.matching import matching_records
from timetrial.records.store import RETIRED, read_records, retire
from timetrial.running.console import rerun_command
from timetrial.running.freshness import find_stale
from timetrial.study.settings import PROFILE, Study


def redo(
    study: Study,
    names: Sequence[str],
    only_stale: bool,
    hardware: str | None,
    files: list[Path],
    settings: list[str],
    only_profiles: bool = False,
) -> None:
    retired, unserved = _retire(study, names, only_stale, hardware, only_profiles)
    if not retired:
        print(f"No record in {study.runs_dir} matches, so none was retired.")
        print("For another study, add --configfile.")
        return
    print(f"Retired {counted(len(retired), 'record')}:", *retired, sep="\n  ")
    print(f"To undo that, delete the {RETIRED} file beside each.")
    for target, reason in unserved.items():
        print(f"Warning: {target} cannot be measured here, because {reason}.")
    print(f"To measure again: {rerun_command(files, settings)}")


def _retire(
    typed: Study, names: Sequence[str], only_stale: bool, hardware: str | None, only_profiles: bool
) -> tuple[list[Path], dict[str, str]]:
    """Returns the retired records, and why any of their targets cannot be measured here."""
    if not names and not only_stale:
        raise InputError("name a workload, a target or a recipe, or add --stale.")
    typed = typed.model_copy(update={"measure": None})
    stored = read_records(typed.runs_dir)
    machine = this_machine()
    study = with_targets(typed, stored, machine)
    cells = selected_cells(study, names)
    matching = matching_records(study, stored.live, None)
    records = [record for cell in matching if cell in cells for record in matching[cell]]
    if only_profiles:
        records = [record for record in records if record.purpose == PROFILE]
    if only_stale:
        stale = {record.run_id for record, _ in find_stale(study, stored, sources_of(study))}
        records = [record for record in records if record.run_id in stale]
    elif not hardware:  # with `forecast`, the full runs are left alone
        records = [record for record in records if record.purpose in (*study.purposes, PROFILE)]
    if hardware and records:
        with about("--on: "):
            require_choice(hardware, map(hardware_of, records), "hardware")
        records = [record for record in records if hardware_of(record) == hardware]
    # Planned with more repeats than there are records, every target shows whether it can run here.
    unfinished = typed.model_copy(update={"repeats": len(stored.live) + 1})
    unserved = plan_runs(unfinished, stored, machine).unserved
    paths = [stored.paths[record.run_id] for record in records]
    for path in paths:
        retire(path)
    affected = (name for r in records for name in (r.target, f"{r.workload} on {r.target}"))
    return paths, {name: unserved[name] for name in affected if name in unserved}
