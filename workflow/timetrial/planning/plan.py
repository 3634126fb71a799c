"""Compare a study with its records, to find the runs that are left to do."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count, islice, product

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import Machine, why_not
from timetrial.planning.memory import why_not_tried
from timetrial.planning.repeats import missing_runs, to_go_on_from, wanted_runs
from timetrial.planning.targets import automatic_targets, with_targets
from timetrial.records.disturbance import clean_runs
from timetrial.records.format import Record
from timetrial.records.matching import matching_records
from timetrial.records.store import StoredRecords
from timetrial.study.command import Command
from timetrial.study.settings import NO_RUNS, Purpose, Study, uneven_batch, unfit
from timetrial.study.spec import Cell, Spec, Turn


@dataclass
class Plan:
    runs: list[Spec] = field(default_factory=list)
    unserved: dict[str, str] = field(default_factory=dict)  # what cannot run here, and why


def selected_cells(study: Study, names: Sequence[str]) -> set[Cell]:
    """The cells of the named workloads, targets and recipes. Naming none of a kind means all."""
    targets = study.targets or {}
    for name in names:
        choices = [*study.sweeps, *study.workloads, *targets, *study.recipes]
        require_choice(name, choices, "workload or target")
    names = study.with_points(names)
    chosen_workloads = [name for name in names if name in study.workloads] or study.workloads
    chosen_targets = [name for name in names if name in targets] or targets
    chosen_recipes = set(names) - {*study.workloads, *targets} or study.recipes
    return set(product(chosen_workloads, chosen_targets, chosen_recipes))


def plan_runs(
    typed: Study, stored: StoredRecords, machine: Machine, scheduler: str | None = None
) -> Plan:
    """The missing runs that can be done from here, in rounds that have one run of each cell."""
    plan = Plan()
    if typed.measure == (NO_RUNS,):
        return plan
    if scheduler and typed.targets is None:
        raise InputError(
            "targets: 'auto' means this machine. For a cluster, write the targets out."
        )
    study = with_targets(typed, stored, machine)
    with about("measure: "):
        wanted = selected_cells(study, study.measure or ())
    # A target known only from records is another machine, even if its settings would fit this one.
    foreign: set[str] = set()
    if typed.targets is None:
        foreign = set(study.targets or {}) - set(automatic_targets(machine))
    run_ids = defaultdict[tuple[Cell, int], list[str]](list)
    for record in stored.live:
        run_ids[record.cell, record.repeat].append(record.run_id)

    shuffled = cache(partial(_places, study))
    for purpose in study.purposes:
        matching = matching_records(study, stored.live, purpose)
        if purpose.is_timed:  # the first purpose is
            too_large = why_not_tried(study, matching)
        for cell, found in matching.items():
            workload, target, _ = cell
            records = to_go_on_from(study, found)
            repeats = _missing_repeats(study, workload, purpose, records)
            if (
                cell not in wanted
                or not repeats
                or (cell in too_large and not purpose.largest_batch)
            ):
                continue
            if obstacle := _obstacle(study, cell, purpose, target in foreign, machine, scheduler):
                if len(records) < wanted_runs(study, workload, purpose, records):
                    what, why = obstacle
                    plan.unserved[what] = why
                continue
            for number, repeat in enumerate(repeats, len(records) + 1):
                places = shuffled(study.siblings(workload)[0], number)
                turn = Turn(study.order_seed, number, places[cell])
                plan.runs.append(_spec(study, cell, repeat, purpose, turn, run_ids[cell, repeat]))
    plan.runs = _in_order(study, plan.runs)
    return plan


def _missing_repeats(
    study: Study, workload: str, purpose: Purpose, records: Sequence[Record]
) -> list[int]:
    """A number for each run that a cell lacks: the lowest that no clean run has."""
    taken = {record.repeat for record in clean_runs(study, records)}
    free = (repeat for repeat in count(1) if repeat not in taken)
    return list(islice(free, missing_runs(study, workload, purpose, records)))


def _places(study: Study, workload: str, number: int) -> dict[Cell, int]:
    """Shuffle the cells that are compared with each other, anew for the round with that number."""
    cells = list(product(study.siblings(workload), study.targets or {}, study.recipes))
    random.Random(f"{study.order_seed} {study.name} {workload} {number}").shuffle(cells)
    return {cell: place for place, cell in enumerate(cells, 1)}


def _in_order(study: Study, runs: list[Spec]) -> list[Spec]:
    """Sort the runs round by round, with the untimed ones last in theirs.

    Each turn also notes the targets that the study lists before its own. Their order, and not the
    shuffle's, later decides the baseline of `targets: auto`.
    """
    planned = {spec.target_name for spec in runs}
    targets = [target for target in study.targets or {} if target in planned]
    for spec in runs:
        assert spec.turn
        spec.turn.after = targets[: targets.index(spec.target_name)]
    numbers = {name: number for number, name in enumerate(study.workloads)}
    groups = {name: numbers[study.siblings(name)[0]] for name in study.workloads}

    def position(spec: Spec) -> tuple[int, bool, int, int]:
        assert spec.turn
        is_untimed = not spec.purpose.is_timed
        return spec.turn.round, is_untimed, groups[spec.workload_name], spec.turn.place

    return sorted(runs, key=position)


def _obstacle(
    study: Study,
    cell: Cell,
    purpose: Purpose,
    is_foreign: bool,
    machine: Machine,
    scheduler: str | None,
) -> tuple[str, str] | None:
    """What cannot be measured from here, and why."""
    workload_name, target_name, recipe_name = cell
    workload = study.workloads[workload_name].on(target_name)
    target = (study.targets or {})[target_name]
    if is_foreign:
        return target_name, "it is another machine"
    if target.nodes > 1 and scheduler != "slurm":
        return target_name, f"it needs {target.nodes} nodes, which only Slurm can provide"
    if target.nodes > 1 and (target.image or "").endswith(".sif"):
        return target_name, "its nodes are started by srun, which is not inside its container"
    if not scheduler and (reason := why_not(target.needs, machine)):
        return target_name, reason
    if isinstance(workload, Command):
        reason = unfit(workload, purpose)
        return (workload_name, reason) if reason else None
    recipe = study.recipes[recipe_name]
    if purpose.largest_batch and (
        recipe.offloads(target.ranks) or (recipe.shard and target.ranks > 1)
    ):
        return f"the largest batch with {recipe_name}", "that search does not shard the model"
    if uneven_batch(workload, target_name, target):
        reason = f"batch_size {workload.batch_size} does not divide by {target.processes}"
        return f"{workload_name} on {target_name}", reason
    return None


def _spec(
    study: Study, cell: Cell, repeat: int, purpose: Purpose, turn: Turn, known_runs: list[str]
) -> Spec:
    workload_name, target_name, recipe_name = cell
    workload = study.workloads[workload_name].on(target_name)
    return Spec(
        workload_name=workload_name,
        workload=workload,
        target_name=target_name,
        target=(study.targets or {})[target_name],
        purpose=purpose,
        probes=study.probes,
        recipe=recipe_name,
        recipe_settings=study.recipes[recipe_name],
        dataset=study.dataset(workload.dataset),
        repeat=repeat,
        turn=turn,
        known_runs=known_runs,
        runs_dir=study.runs_dir.absolute(),
        data_dir=study.data_dir.absolute(),
        checkpoint_minutes=study.checkpoint_minutes,
        stall_minutes=study.stall_minutes,
    )
