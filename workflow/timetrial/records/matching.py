"""Which records belong to a study: those whose names, fingerprint, files and commit match."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.git import commit_of
from timetrial.records import older
from timetrial.records.format import Record
from timetrial.records.imports import hash_now
from timetrial.study.command import Command
from timetrial.study.recipe import Recipe
from timetrial.study.settings import MEASUREMENT, Dataset, Purpose, Study, Target
from timetrial.study.spec import Cell, fingerprint
from timetrial.study.user_files import file_and_function
from timetrial.study.workload import Workload


def cell_fingerprint(study: Study, cell: Cell, purpose: Purpose = MEASUREMENT) -> str:
    return fingerprint(*_settings_of(study, cell), purpose)


def _settings_of(study: Study, cell: Cell) -> tuple[Workload | Command, Target, Recipe, Dataset]:
    workload_name, target_name, recipe_name = cell
    workload = study.workloads[workload_name].on(target_name)
    target = (study.targets or {})[target_name]
    return workload, target, study.recipes[recipe_name], study.dataset(workload.dataset)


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
    hash_of = cache(hash_now)
    for record in records:
        if record.cell not in cells or purpose not in (None, record.purpose):
            continue
        has_the_settings = _has_fingerprint(study, record, expected(record.cell, record.purpose))
        if has_the_settings and not _edited_files(study, record, hash_of):
            cells[record.cell].append(record)
    commits = _commits(study, [record for found in cells.values() for record in found])
    for cell, found in cells.items():
        if commit := commits.get(cell[0]):
            cells[cell] = [record for record in found if record.git and record.git.commit == commit]
    return cells


def _commits(study: Study, records: Iterable[Record]) -> dict[str, str]:
    """The commit that each measured revision means today, since a branch moves.

    Where the repository is not at hand, it is that of the newest record.
    """
    commits = {}
    runs = [record for record in records if record.git]
    for record in sorted(runs, key=lambda record: record.started):
        command = study.workloads[record.workload]
        assert isinstance(command, Command) and record.git
        if command.needs_checkout:
            commits[record.workload] = record.git.commit
    for name in commits:
        command = study.workloads[name]
        assert isinstance(command, Command) and command.revision
        with suppress(InputError):
            commits[name] = commit_of(command.folder, command.revision)
    return commits


def _has_fingerprint(study: Study, record: Record, expected: str) -> bool:
    recipe = study.recipes[record.recipe]
    if record.fingerprint != expected and older.may_have_another_fingerprint(record, recipe):
        expected = older.fingerprint_then(record, *_settings_of(study, record.cell))
    return record.fingerprint == expected and older.has_the_variables(record, recipe)


def _edited_files(
    study: Study, record: Record, hash_of: Callable[[Path, str], str | None] = hash_now
) -> list[str]:
    """The user's files that have changed since the run. One that is not here does not count."""
    if not record.imports:
        return []
    folder = _folder(study, record.cell)
    edited = []
    for name, then in record.imports.items():
        now = hash_of(folder, name)
        if now is not None and now != then:
            edited.append(name)
    return edited


def _model_file(study: Study, cell: Cell) -> Path | None:
    workload = study.workloads[cell[0]].on(cell[1])
    found = None if isinstance(workload, Command) else file_and_function(workload.model)
    return found[0] if found else None


def _folder(study: Study, cell: Cell) -> Path:
    """The folder from which the paths in a record's `imports` start."""
    workload = study.workloads[cell[0]]
    if isinstance(workload, Command):
        return workload.folder
    return (_model_file(study, cell) or Path()).parent


def edited_imports(study: Study, records: Sequence[Record]) -> dict[tuple[str, str], list[str]]:
    """The edited files, for each workload and target that has no record left because of them."""
    left = {record.cell[:2] for record in all_matching(study, records)}
    edited = {}
    for record in records:
        pair = record.workload, record.target
        is_candidate = record.imports and pair not in left and _has_the_settings(study, record)
        if is_candidate and (files := _edited_files(study, record)):
            edited[pair] = files
    return edited


def moved_revisions(study: Study, records: Sequence[Record]) -> dict[str, str]:
    """The last measured commit of each workload that has no record left since its branch moved."""
    left = {record.workload for record in all_matching(study, records)}
    others = [
        r for r in records if r.git and r.workload not in left and _has_the_settings(study, r)
    ]
    today = _commits(study, others)
    measured = {record.workload: record.git.commit for record in others if record.git}
    return {name: commit for name, commit in measured.items() if today.get(name, commit) != commit}


def _has_the_settings(study: Study, record: Record) -> bool:
    workload, target, recipe = record.cell
    is_named = workload in study.workloads and target in (study.targets or {})
    if not is_named or recipe not in study.recipes:
        return False
    return _has_fingerprint(study, record, cell_fingerprint(study, record.cell, record.purpose))


def all_matching(study: Study, records: Iterable[Record]) -> list[Record]:
    """The matching records of every purpose, in the study's order."""
    return [run for runs in matching_records(study, records, None).values() for run in runs]
