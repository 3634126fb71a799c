"""Which records belong to a study: those whose names, fingerprint and imported files match."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

from timetrial.records.format import Record
from timetrial.records.imports import hash_now
from timetrial.study.command import Command
from timetrial.study.settings import MEASUREMENT, Purpose, Study
from timetrial.study.spec import Cell, fingerprint
from timetrial.study.user_files import file_and_function


def cell_fingerprint(study: Study, cell: Cell, purpose: Purpose = MEASUREMENT) -> str:
    workload, target = study.workloads[cell[0]].on(cell[1]), (study.targets or {})[cell[1]]
    dataset = study.dataset(workload.dataset)
    return fingerprint(workload, target, study.recipes[cell[2]], dataset, purpose)


def matching_records(
    study: Study, records: Iterable[Record], purpose: Purpose | None = MEASUREMENT
) -> dict[Cell, list[Record]]:
    """For every cell of the study, in its order, the records made with today's settings.

    A `purpose` of None gives those of every purpose.
    """
    cells: dict[Cell, list[Record]] = {
        cell: [] for cell in product(study.workloads, study.targets or {}, study.recipes)
    }
    expected = cache(partial(cell_fingerprint, study))
    imported = cache(lambda cell, name: hash_now(_folder(study, cell), name))
    for record in records:
        cell, imports = record.cell, (record.imports or {}).items()
        if (
            cell in cells
            and purpose in (None, record.purpose)
            and record.fingerprint == expected(cell, record.purpose)
            and all(imported(cell, name) in (then, None) for name, then in imports)
        ):
            cells[cell].append(record)
    return cells


def model_file(study: Study, cell: Cell) -> Path | None:
    workload = study.workloads[cell[0]].on(cell[1])
    found = None if isinstance(workload, Command) else file_and_function(workload.model)
    return found[0] if found else None


def _folder(study: Study, cell: Cell) -> Path:
    """The folder from which the paths in a record's `imports` start."""
    if isinstance(workload := study.workloads[cell[0]], Command):
        return workload.folder
    return (model_file(study, cell) or Path()).parent


def edited_imports(study: Study, records: Sequence[Record]) -> dict[tuple[str, str], list[str]]:
    """The edited files, for each workload and target that has no record left because of them."""
    left = {record.cell[:2] for record in all_matching(study, records)}
    edited = {}
    for record in (r for r in records if r.imports and r.cell[:2] not in left):
        if _has_the_settings(study, record):
            folder, imports = _folder(study, record.cell), (record.imports or {}).items()
            edited[record.cell[:2]] = [
                n for n, h in imports if hash_now(folder, n) not in (h, None)
            ]
    return edited


def _has_the_settings(study: Study, record: Record) -> bool:
    workload, target, recipe = record.cell
    is_named = workload in study.workloads and target in (study.targets or {})
    if not is_named or recipe not in study.recipes:
        return False
    return record.fingerprint == cell_fingerprint(study, record.cell, record.purpose)


def all_matching(study: Study, records: Iterable[Record]) -> list[Record]:
    """The matching records of every purpose, in the study's order."""
    return [run for runs in matching_records(study, records, None).values() for run in runs]
