"""A study and its records, compared: what is measured, what is stale, and what is left to run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count, islice, product

from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.machine import Machine, automatic_targets, why_not
from timetrial.study.recipe import Recipe
from timetrial.study.record import PROTOCOL, Record
from timetrial.study.settings import (
    MEASUREMENT,
    NO_RUNS,
    Purpose,
    Study,
    Target,
    require_distinct,
    uneven_batch,
)
from timetrial.study.shelf import Shelf
from timetrial.study.spec import Cell, Spec, fingerprint


@dataclass
class Plan:
    runs: list[Spec] = field(default_factory=list)
    unserved: dict[str, str] = field(default_factory=dict)  # what cannot run here, and why


def with_targets(study: Study, shelf: Shelf, machine: Machine) -> Study:
    """The study with `auto` spelled out and its baseline named."""
    targets = study.targets or _recorded_and_local_targets(study, shelf, machine)
    require_distinct([*study.workloads, *targets])
    baseline = study.baseline or next(iter(targets))
    with about("baseline: "):
        require_choice(baseline, targets, "target")
    for name, workload in study.workloads.items():
        for target in workload.open:
            with about(f"workloads.{name}.open: "):
                require_choice(target, targets, "target")
    return study.model_copy(update={"targets": targets, "baseline": baseline})


def recorded_targets(study: Study, shelf: Shelf) -> dict[str, Target]:
    targets = {}
    for record in shelf.live:
        known = {k: v for k, v in record.settings["target"].items() if k in Target.model_fields}
        target = Target(**known)
        workload = study.workloads.get(record.workload)
        chosen = {k: v for k, v in record.settings["recipe"].items() if k in Recipe.model_fields}
        if workload and record.fingerprint == fingerprint(
            workload.on(record.target),
            target,
            Recipe(**chosen),
            study.dataset(workload.dataset),
            record.purpose,
        ):
            targets[record.target] = target
    return targets


def _recorded_and_local_targets(study: Study, shelf: Shelf, machine: Machine) -> dict[str, Target]:
    targets = recorded_targets(study, shelf)
    if study.measure != (NO_RUNS,) or not targets:
        targets |= automatic_targets(machine)
    # First measured comes first, so that the default baseline is the same on every machine.
    history = sorted([*shelf.live, *shelf.retired], key=lambda record: record.started)
    order = dict.fromkeys([*(record.target for record in history), *targets])
    return {name: targets[name] for name in order if name in targets}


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


def selected_cells(study: Study, names: Sequence[str]) -> set[Cell]:
    """A union within workloads or within targets, and an intersection across the two."""
    targets = study.targets or {}
    for name in names:
        require_choice(name, [*study.workloads, *targets], "workload or target")
    return set(
        product(
            [name for name in names if name in study.workloads] or study.workloads,
            [name for name in names if name in targets] or targets,
            study.recipes,
        )
    )


def plan_runs(study: Study, shelf: Shelf, machine: Machine, scheduler: str | None = None) -> Plan:
    """The missing runs that can be done from here, with all first repeats before any second."""
    plan = Plan()
    if study.measure == (NO_RUNS,):
        return plan
    if scheduler and study.targets is None:
        raise InputError(
            "targets: 'auto' means this machine. For a cluster, write the targets out."
        )
    is_auto, study = study.targets is None, with_targets(study, shelf, machine)
    with about("measure: "):
        wanted = selected_cells(study, study.measure or ())
    # A target known only from records is another machine, even if its settings would fit this one.
    foreign = set(study.targets or {}) - set(automatic_targets(machine)) if is_auto else set()
    rounds: list[tuple[int, Spec]] = []
    for purpose in study.purposes:
        for cell, records in matching_records(study, shelf.live, purpose).items():
            missing = study.repeats_of(cell[0], purpose) - len(records)
            if cell not in wanted or missing <= 0:
                continue
            workload, target = study.workloads[cell[0]].on(cell[1]), (study.targets or {})[cell[1]]
            if cell[1] in foreign:
                plan.unserved[cell[1]] = "it is another machine"
            elif reason := _obstacle(target, machine, scheduler):
                plan.unserved[cell[1]] = reason
            elif uneven_batch(workload, cell[1], target):
                plan.unserved[f"{cell[0]} on {cell[1]}"] = (
                    f"batch_size {workload.batch_size} does not divide by {target.processes}"
                )
            else:
                taken = {record.repeat for record in records}
                free = (repeat for repeat in count(1) if repeat not in taken)
                for turn, repeat in enumerate(islice(free, missing), len(records)):
                    rounds.append((turn, _spec(study, cell, repeat, purpose)))
    plan.runs = [spec for _, spec in sorted(rounds, key=lambda entry: entry[0])]
    return plan


def _obstacle(target: Target, machine: Machine, scheduler: str | None) -> str | None:
    if target.nodes > 1 and scheduler != "slurm":
        return f"it needs {target.nodes} nodes, which only Slurm can provide"
    return None if scheduler else why_not(target, machine)


def _spec(study: Study, cell: Cell, repeat: int, purpose: Purpose) -> Spec:
    workload = study.workloads[cell[0]].on(cell[1])
    return Spec(
        workload_name=cell[0],
        workload=workload,
        target_name=cell[1],
        target=(study.targets or {})[cell[1]],
        purpose=purpose,
        probes=study.probes,
        recipe=cell[2],
        recipe_settings=study.recipes[cell[2]],
        dataset=study.dataset(workload.dataset),
        repeat=repeat,
        runs_dir=study.runs_dir.absolute(),
        data_dir=study.data_dir.absolute(),
        checkpoint_minutes=study.checkpoint_minutes,
        stall_minutes=study.stall_minutes,
    )


def stale_records(
    study: Study, records: Iterable[Record], data_hashes: Mapping[str, str]
) -> list[tuple[Record, str]]:
    """Matching records whose data or measuring code has changed since, each with which.

    The hashes are by workload.
    """
    stale = []
    for (name, _, _), matching in matching_records(study, records, None).items():
        data_hash = data_hashes.get(name)
        for record in matching:
            if data_hash not in (None, record.hashes.data):
                stale.append((record, "the data"))
            elif record.protocol != PROTOCOL:
                stale.append((record, "the measuring code"))
    return stale
