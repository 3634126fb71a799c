"""Compare a study with its records, to find the runs that are left to do."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice, product

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import Machine, why_not
from timetrial.records.disturbance import clean_runs
from timetrial.records.editions import under_one_edition, with_editions
from timetrial.records.format import Record
from timetrial.records.matching import matching_records
from timetrial.records.parts import Turn
from timetrial.records.store import StoredRecords
from timetrial.study.command import Command
from timetrial.study.repeats import missing_runs, wanted_runs
from timetrial.study.settings import NO_RUNS, Purpose, Study, uneven_batch
from timetrial.study.spec import Cell, Spec, unfit
from timetrial.study.targets import automatic_targets, with_targets


@dataclass
class Plan:
    runs: list[Spec] = field(default_factory=list)
    unserved: dict[str, str] = field(default_factory=dict)  # what cannot run here, and why


def selected_cells(study: Study, names: Sequence[str]) -> set[Cell]:
    """The cells of the named workloads, targets and recipes. Naming none of a kind means all."""
    targets = study.targets or {}
    for name in names:
        require_choice(name, [*study.workloads, *targets, *study.recipes], "workload or target")
    chosen_workloads = [name for name in names if name in study.workloads] or study.workloads
    chosen_targets = [name for name in names if name in targets] or targets
    chosen_recipes = set(names) - {*study.workloads, *targets} or study.recipes
    return set(product(chosen_workloads, chosen_targets, chosen_recipes))


def plan_runs(
    study: Study, stored: StoredRecords, machine: Machine, scheduler: str | None = None
) -> Plan:
    """The missing runs that can be done from here, in rounds that have one run of each cell."""
    plan = Plan()
    if study.measure == (NO_RUNS,):
        return plan
    if scheduler and study.targets is None:
        raise InputError(
            "targets: 'auto' means this machine. For a cluster, write the targets out."
        )
    is_auto, study = study.targets is None, with_targets(study, stored, machine)
    with about("measure: "):
        wanted = selected_cells(study, study.measure or ())
    # A target known only from records is another machine, even if its settings would fit this one.
    foreign = set(study.targets or {}) - set(automatic_targets(machine)) if is_auto else set()
    recorded = defaultdict[tuple[Cell, int], list[str]](list)
    for record in stored.live:
        recorded[record.cell, record.repeat].append(record.run_id)
    begun: list[Record] = []
    for purpose in study.purposes:
        for cell, found in matching_records(study, stored.live, purpose).items():
            begun += (records := under_one_edition(found))
            missing = missing_runs(study, cell[0], purpose, records)
            if cell not in wanted or not missing:
                continue
            if obstacle := _obstacle(study, cell, purpose, cell[1] in foreign, machine, scheduler):
                if len(records) < wanted_runs(study, cell[0], purpose, records):
                    plan.unserved[obstacle[0]] = obstacle[1]
                continue
            taken = {record.repeat for record in clean_runs(study, records)}
            free = (repeat for repeat in count(1) if repeat not in taken)
            for number, repeat in enumerate(islice(free, missing), len(records) + 1):
                turn = _turn(study, cell, number)
                plan.runs.append(_spec(study, cell, repeat, purpose, turn, recorded[cell, repeat]))
    plan.runs = with_editions(plan.runs, begun)
    measured = [t for t in study.targets or {} if any(s.target_name == t for s in plan.runs)]
    for spec in plan.runs:
        assert spec.turn
        spec.turn.after = measured[: measured.index(spec.target_name)]
    places = {name: place for place, name in enumerate(study.workloads)}
    plan.runs.sort(
        key=lambda spec: (
            spec.turn and spec.turn.round,
            spec.purpose.largest_batch,
            places[spec.workload_name],
            spec.turn and spec.turn.place,
        )
    )
    return plan


def _turn(study: Study, cell: Cell, number: int) -> Turn:
    """Shuffle a workload's targets and recipes for one round, so that none is always first."""
    order = list(product(study.targets or {}, study.recipes))
    random.Random(f"{study.order_seed} {study.name} {cell[0]} {number}").shuffle(order)
    return Turn(study.order_seed, number, order.index(cell[1:]) + 1)


def _obstacle(
    study: Study,
    cell: Cell,
    purpose: Purpose,
    is_foreign: bool,
    machine: Machine,
    scheduler: str | None,
) -> tuple[str, str] | None:
    """What cannot be measured from here, and why."""
    workload, target = study.workloads[cell[0]].on(cell[1]), (study.targets or {})[cell[1]]
    if is_foreign:
        return cell[1], "it is another machine"
    if target.nodes > 1 and scheduler != "slurm":
        return cell[1], f"it needs {target.nodes} nodes, which only Slurm can provide"
    if not scheduler and (reason := why_not(target.needs, machine)):
        return cell[1], reason
    if isinstance(workload, Command):
        return (cell[0], reason) if (reason := unfit(workload, purpose)) else None
    if purpose.largest_batch and study.recipes[cell[2]].shard and target.ranks > 1:
        return f"the largest batch with {cell[2]}", "that search does not shard the model"
    if uneven_batch(workload, cell[1], target):
        reason = f"batch_size {workload.batch_size} does not divide by {target.processes}"
        return f"{cell[0]} on {cell[1]}", reason
    return None


def _spec(
    study: Study, cell: Cell, repeat: int, purpose: Purpose, turn: Turn, known_runs: list[str]
) -> Spec:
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
        turn=turn,
        known_runs=known_runs,
        runs_dir=study.runs_dir.absolute(),
        data_dir=study.data_dir.absolute(),
        checkpoint_minutes=study.checkpoint_minutes,
        stall_minutes=study.stall_minutes,
    )
