"""Which records belong to a study: those whose names, fingerprint and imported files match."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

from timetrial.records.format import Record
from timetrial.records.imports import hash_now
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
    imported = cache(lambda cell, name: hash_now(model_file(study, cell) or Path(), name))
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
    found = file_and_function(study.workloads[cell[0]].on(cell[1]).model)
    return found[0] if found else None


def edited_imports(study: Study, records: Sequence[Record]) -> dict[str, list[str]]:
    """For each workload that has no record left because of them, the files that were edited."""
    left = {record.workload for record in all_matching(study, records)}
    by_id = {record.run_id: record for record in records if record.workload not in left}
    without_imports = (record.model_copy(update={"imports": None}) for record in by_id.values())
    edited = {}
    for record in all_matching(study, without_imports):
        file, then = model_file(study, record.cell) or Path(), by_id[record.run_id].imports or {}
        edited[record.workload] = [n for n in then if hash_now(file, n) not in (then[n], None)]
    return edited


def all_matching(study: Study, records: Iterable[Record]) -> list[Record]:
    """The matching records of every purpose, in the study's order."""
    return [run for runs in matching_records(study, records, None).values() for run in runs]
