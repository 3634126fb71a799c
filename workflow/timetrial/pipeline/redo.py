"""Retire records, so that the next call measures them again."""

from collections.abc import Sequence
from pathlib import Path

from timetrial.data.source import sources_of
from timetrial.pipeline.freshness import find_stale
from timetrial.study.errors import InputError
from timetrial.study.machine import this_machine
from timetrial.study.plan import matching_records, plan_runs, selected_cells, with_targets
from timetrial.study.settings import Study
from timetrial.study.shelf import read_shelf, retire


def redo(typed: Study, names: Sequence[str], only_stale: bool) -> tuple[list[Path], dict[str, str]]:
    """The retired records, and the targets among them that cannot be measured here, with why."""
    if not names and not only_stale:
        raise InputError("name a workload or a target, or add --stale.")
    typed = typed.model_copy(update={"measure": None})
    shelf, machine = read_shelf(typed.runs_dir), this_machine()
    study = with_targets(typed, shelf, machine)
    cells = selected_cells(study, names)
    matching = matching_records(study, shelf.live, None)
    records = [record for cell in matching if cell in cells for record in matching[cell]]
    if only_stale:
        stale = {record.run_id for record, _ in find_stale(study, shelf, sources_of(study))}
        records = [record for record in records if record.run_id in stale]
    else:  # with `forecast`, the full runs are left alone
        records = [record for record in records if record.purpose in study.purposes]
    # Planned with more repeats than there are records, every target shows whether it can run here.
    unfinished = typed.model_copy(update={"repeats": len(shelf.live) + 1})
    unserved = plan_runs(unfinished, shelf, machine).unserved
    paths = [shelf.paths[record.run_id] for record in records]
    for path in paths:
        retire(path)
    return paths, {r.target: unserved[r.target] for r in records if r.target in unserved}
