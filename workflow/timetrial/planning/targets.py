"""Spell out `targets: auto`: this machine's targets, and those that the records name."""

import re

from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.machine import Machine, slug
from timetrial.records.store import StoredRecords
from timetrial.study.recipe import Recipe
from timetrial.study.settings import NO_RUNS, Study, Target, require_distinct
from timetrial.study.spec import fingerprint


def with_targets(study: Study, stored: StoredRecords, machine: Machine) -> Study:
    """The study with `auto` spelled out and its baseline named."""
    targets = study.targets or _recorded_and_local_targets(study, stored, machine)
    require_distinct([*study.workloads, *targets])
    baseline = study.baseline or next(iter(targets))
    with about("baseline: "):
        if baseline in study.recipes and baseline not in targets:
            raise InputError(f"'{baseline}' is a recipe. Write `baseline_recipe: {baseline}`.")
        require_choice(baseline, targets, "target")
    for name, workload in study.workloads.items():
        for target in workload.open:
            with about(f"workloads.{name}.open: "):
                require_choice(target, targets, "target")
    return study.model_copy(update={"targets": targets, "baseline": baseline, "only_gpus": False})


def automatic_targets(machine: Machine) -> dict[str, Target]:
    """The CPU, one GPU and all GPUs; with no GPU, one core and all cores."""
    cpu = short_name(machine.cpu)
    core_counts = [machine.cores] if machine.gpus or machine.has_mps else [1, machine.cores]
    targets = {
        f"{cpu}-{cores}core{'s' if cores > 1 else ''}": Target(device="cpu", threads=cores)
        for cores in core_counts
    }
    if machine.has_mps:
        targets[f"{cpu}-gpu"] = Target(device="mps")
    if machine.gpus:
        gpu = short_name(machine.gpus[0])
        count = len(machine.gpus)
        targets[gpu] = Target(device=machine.gpu_device)
        if count > 1 and len(set(machine.gpus)) == 1:
            targets[f"{gpu}-x{count}"] = Target(device=machine.gpu_device, processes=count)
    return targets


def recorded_targets(study: Study, stored: StoredRecords) -> dict[str, Target]:
    targets = {}
    for record in stored.live:
        known = {k: v for k, v in record.settings["target"].items() if k in Target.model_fields}
        target = Target(**known)
        if not (workload := study.workloads.get(record.workload)):
            continue
        chosen = {k: v for k, v in record.settings["recipe"].items() if k in Recipe.model_fields}
        work = workload.on(record.target)
        dataset = study.dataset(workload.dataset)
        # A record's `env` has no folders, so it may not give its fingerprint again.
        recipes = Recipe(**chosen), study.recipes.get(record.recipe, Recipe(**chosen))
        if any(
            record.fingerprint == fingerprint(work, target, recipe, dataset, record.purpose)
            for recipe in recipes
        ):
            targets[record.target] = target
    return targets


def _recorded_and_local_targets(
    study: Study, stored: StoredRecords, machine: Machine
) -> dict[str, Target]:
    targets = recorded_targets(study, stored)
    if study.measure != (NO_RUNS,) or not targets:
        local = automatic_targets(machine).items()
        targets |= {name: t for name, t in local if t.device != "cpu" or not study.only_gpus}
    if not targets:
        reason = machine.unusable_gpu or "this machine has none"
        raise InputError(f"only_gpus: this study needs a GPU, and {reason}. Run it on one.")
    # First measured comes first, so that the default baseline is the same on every machine.
    # The shuffle of a round must not decide that, so it is undone.
    history = sorted([*stored.live, *stored.retired], key=lambda record: record.started)
    names: list[str] = []
    for record in history:
        if record.turn:
            names += record.turn.after
        names.append(record.target)
    order = dict.fromkeys([*names, *targets])
    return {name: targets[name] for name in order if name in targets}


def short_name(product: str) -> str:
    filler = r"\((r|tm)\)|@.*|\d+-core|with .*|\b(nvidia|geforce|tesla|cpu|processor)\b"
    return slug(re.sub(filler, " ", product, flags=re.I))[:60] or "cpu"
