"""Compare a study with its records, to find the runs that are left to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice, product

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import Machine, why_not
from timetrial.records.matching import matching_records
from timetrial.records.store import StoredRecords
from timetrial.study.settings import NO_RUNS, Purpose, Study, Target, uneven_batch
from timetrial.study.spec import Cell, Spec
from timetrial.study.targets import automatic_targets, with_targets


@dataclass
class Plan:
    runs: list[Spec] = field(default_factory=list)
    unserved: dict[str, str] = field(default_factory=dict)  # what cannot run here, and why


def selected_cells(study: Study, names: Sequence[str]) -> set[Cell]:
    """The cells of the named workloads on the named targets. Naming none of a kind means all."""
    targets = study.targets or {}
    for name in names:
        require_choice(name, [*study.workloads, *targets], "workload or target")
    chosen_workloads = [name for name in names if name in study.workloads] or study.workloads
    chosen_targets = [name for name in names if name in targets] or targets
    return set(product(chosen_workloads, chosen_targets, study.recipes))


def plan_runs(
    study: Study, stored: StoredRecords, machine: Machine, scheduler: str | None = None
) -> Plan:
    """The missing runs that can be done from here, with all first repeats before any second."""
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
    rounds: list[tuple[int, Spec]] = []
    for purpose in study.purposes:
        for cell, records in matching_records(study, stored.live, purpose).items():
            missing = study.repeats_of(cell[0], purpose) - len(records)
            if cell not in wanted or missing <= 0:
                continue
            workload, target = study.workloads[cell[0]].on(cell[1]), (study.targets or {})[cell[1]]
            if cell[1] in foreign:
                plan.unserved[cell[1]] = "it is another machine"
            elif reason := _obstacle(target, machine, scheduler):
                plan.unserved[cell[1]] = reason
            elif uneven_batch(workload, cell[1], target):
                reason = f"batch_size {workload.batch_size} does not divide by {target.processes}"
                plan.unserved[f"{cell[0]} on {cell[1]}"] = reason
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
    return None if scheduler else why_not(target.needs, machine)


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
