"""Which records count for a study: those whose names and fingerprint match its settings."""

from collections.abc import Iterable
from functools import cache, partial
from itertools import product

from timetrial.records.format import Record
from timetrial.study.settings import MEASUREMENT, Purpose, Study
from timetrial.study.spec import Cell, fingerprint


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
    for record in records:
        is_wanted = record.cell in cells and purpose in (None, record.purpose)
        if is_wanted and record.fingerprint == expected(record.cell, record.purpose):
            cells[record.cell].append(record)
    return cells


def all_matching(study: Study, records: Iterable[Record]) -> list[Record]:
    """The matching records of every purpose, in the study's order."""
    return [run for runs in matching_records(study, records, None).values() for run in runs]
