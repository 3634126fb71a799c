"""A paragraph of methods, with every fact taken from the records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from timetrial.analysis.cells import finished, was_stopped
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.run_checks import FAILURES
from timetrial.common.messages import counted
from timetrial.common.shares import percentage
from timetrial.records.format import Record
from timetrial.records.matching import all_matching, matching_records
from timetrial.study.settings import Study
from timetrial.study.spec import Cell
from timetrial.study.workload import Workload

LIBRARIES = {
    **{"torch": "PyTorch", "jax": "JAX", "tensorflow": "TensorFlow", "cuda": "CUDA"},
    **{"timm": "timm", "transformers": "transformers"},
}
OWN_FORWARD = {
    "masked-lm": "For BERT, timetrial calls the layers itself in place of the "
    "library's forward pass, and applies the output head to the masked tokens only.",
    "causal-lm": "For GPT-2, timetrial calls the layers itself in place of the "
    "library's forward pass, with PyTorch's fused attention and no mask or cache.",
}


def methods(study: Study, records: Sequence[Record]) -> str:
    evidence = Evidence(study, matching_records(study, records))
    every = all_matching(study, records)
    measured = finished(record for found in evidence.records.values() for record in found)
    forecasts = finished(record for record in every if record.purpose.forecast)
    if not (runs := measured + forecasts):
        return "No run of this study has finished yet."
    repeats = Counter(run.cell for run in measured) | Counter(run.cell for run in forecasts)
    # For each cell that has a speedup, the runs on the side that has fewer.
    compared = {
        cell: min(count, repeats[base])
        for cell, count in repeats.items()
        if (base := evidence.baseline(cell)) != cell and repeats[base]
    }
    sentences = [_scope(study, runs), *_models(study, runs), *_software(study, runs)]
    sentences += _commands([run for run in runs if run.script], bool(compared))
    sentences += _work(study, [run for run in runs if not run.script], bool(compared))
    sentences += _repeats(evidence)
    sentences += _throughput(runs)
    sentences += _statistics(study, repeats, compared)
    if profiled := [run.profile.steps for run in every if run.profile and run.profile.steps]:
        sentences.append(
            f"The times of operators come from {_range(profiled)} steps of a separate run under "
            "torch.profiler, which counts towards no throughput."
        )
    sentences += _sweeps(study, runs, compared)
    sentences += _design(evidence, runs)
    if to_quality := {run.cell for run in runs if run.reached is not None}:
        ratios = "; its ratios have Yuen's 95% interval" if to_quality & set(compared) else ""
        sentences.append(
            "Time to quality counts training and evaluation until the target is reached, with "
            "another seed in each run, and is the mean without the fastest and the slowest "
            f"run{ratios}."
        )
    if forecasts:
        shares = _range((run.purpose.forecast for run in forecasts), percentage)
        sentences.append(f"Values marked as projected come from the first {shares} of the steps.")
    return " ".join(sentences)


def has_local_batch_norm(study: Study, runs: Iterable[Record]) -> bool:
    """Whether a built-in model of images, which may have BatchNorm, ran in several processes."""
    several = {run.workload for run in runs if not run.script and _has_processes(run)}
    return any(study.built_in[name].modality.has_pixels for name in several)


def _has_processes(run: Record) -> bool:
    return (run.effective.processes or 1) > 1


def _repeats(evidence: Evidence) -> Iterator[str]:
    cells = evidence.records
    if counts := [len(found) for found in map(finished, cells.values()) if found]:
        yield f"Each value comes from {_range(counts)} {'runs' if max(counts) > 1 else 'run'}."
    if counts and len(counts) < len(cells):
        yield f"Of {len(cells)} combinations, {len(counts)} finished."
    for status, words in FAILURES.items():
        if failed := sum(record.status == status for found in cells.values() for record in found):
            verb = "ran out of memory" if status == "oom" else words
            yield f"A further {counted(failed, 'run')} {verb}, and gave no throughput."


def _throughput(runs: Sequence[Record]) -> Iterator[str]:
    if timed := [run for run in runs if not run.is_timed_whole]:
        whose = " of the slowest process" if any(map(_has_processes, timed)) else ""
        warm_up = _range(filter(None, (run.effective.warmup_steps for run in timed)))
        after = f", after {warm_up} warm-up step{'' if warm_up == '1' else 's'}" if warm_up else ""
        yield (
            f"Throughput is the samples trained on over the training time{whose}, input "
            f"included{after}."
        )


def _statistics(study: Study, repeats: Counter[Cell], compared: dict[Cell, int]) -> Iterator[str]:
    """How the means, the speedups and their intervals were computed, as far as there are any."""
    is_repeated = max(repeats.values()) > 1
    if is_repeated:
        yield "Speeds and times are geometric means, with Student's 95% interval on the logarithms."
    if compared:
        against = study.baseline_label
        if len(study.recipes) > 1 and not study.compares_recipes:
            against += " under the same recipe"
        welch = _welch(compared.values())
        yield f"A speedup is the ratio of a speed to that of {against}{welch}."
    if with_interval := [cell for cell, fewest in compared.items() if fewest > 1]:
        if len({study.typed_name(workload) for workload, _, _ in with_interval}) > 1:
            yield "The interval of an average is taken over the rounds' geometric means."
        sides = "recipes" if study.compares_recipes else "targets"
        yield (
            f"Two {sides} are called equivalent if the whole interval lies within "
            f"{percentage(study.margin)}."
        )
    if is_repeated:
        yield (
            "Intervals cover the variation between these runs, and not that between days or "
            "between devices of one model."
        )


def _welch(repeats: Collection[int]) -> str:
    """A clause on the intervals of ratios that rest on so many runs."""
    if max(repeats) < 2:
        return ""
    where = " where both sides have two runs or more" if min(repeats) < 2 else ""
    return f", with a 95% Welch interval on the logarithms{where}"


def _sweeps(study: Study, runs: Sequence[Record], compared: Collection[Cell]) -> Iterator[str]:
    measured = dict.fromkeys(study.typed_name(run.workload) for run in runs)
    if not (swept := [name for name in measured if name in study.sweeps]):
        return
    for name in swept:
        points = [study.sweep_points[each] for each in study.sweeps[name]]
        keys = _joined(points[0].values)
        yield f"For {study.label(name)}, we varied {keys} over {counted(len(points), 'point')}."
    repeats = Counter(run.cell for run in runs if run.workload in study.sweep_points).values()
    yield f"Each point is compared with the first{_welch(repeats)}."
    if all(run.turn for run in runs):
        yield "The points of a sweep were shuffled together in each round."
    if compared and len(measured) > 1:
        yield "An average counts a sweep once, by its first point that both sides finished."
    if compared and min(repeats) > 1:
        yield (
            "The interval of best against best allows for the choice of each side's best point, "
            "by Bonferroni's rule."
        )


def _design(evidence: Evidence, runs: Sequence[Record]) -> Iterator[str]:
    """How the runs were ordered and chosen, and what is in doubt."""
    study = evidence.study
    cells = [cell for cell in evidence.records if evidence.runs(cell)]
    starts = [[run.started for run in runs if run.target == t] for t in {r.target for r in runs}]
    if len(starts) > 1 and max(map(min, starts)) > min(map(max, starts)):
        yield "The targets were measured at different times."
    elif all(run.turn for run in runs) and len({run.cell[1:] for run in runs}) > 1:
        counts = {"targets": len(starts), "recipes": len({run.recipe for run in runs})}
        shuffled = _joined(name for name, count in counts.items() if count > 1)
        yield f"The order of {shuffled} was shuffled in each round."
    if cells and (pilot := evidence.pilot(cells[0])):
        yield (
            f"A pilot of {pilot} runs fixed the number of runs for each throughput, up to "
            f"{study.max_repeats} (Stein's two-stage rule), and intervals have the pilot's degrees "
            "of freedom."
        )
    if left_out := sum(map(evidence.left_out, cells)):
        yield f"We left out {counted(left_out, 'run')} that we observed to be disturbed."
    found = []
    for cell in cells:
        baseline = evidence.baseline(cell)
        doubts = evidence.doubts(cell, baseline if evidence.runs(baseline) else None)
        found += [doubt.kind for doubt in doubts]
    if found:
        yield f"The tables note doubts about some results: {_joined(found)}."


def _scope(study: Study, runs: Sequence[Record]) -> str:
    systems = []
    for target in dict.fromkeys(run.target for run in runs):
        kinds = _joined((_hardware(run) for run in runs if run.target == target), "or")
        systems.append(f"{study.label(target)} ({kinds})")
    count = len({study.typed_name(run.workload) for run in runs})
    work = f"the training of {counted(count, 'workload')}"
    if all(run.script for run in runs):
        work = counted(count, "training command")
    return f"We timed {work} with timetrial on {_joined(systems)}."


def _models(study: Study, runs: Sequence[Record]) -> Iterator[str]:
    """Name each built-in model once, with the datasets that it was trained on."""
    datasets = defaultdict[str, list[str]](list)
    for name, target in dict.fromkeys(run.cell[:2] for run in runs if not run.script):
        workload = study.built_in[name].on(target).without_paths()
        datasets[_model(workload)].append(workload.dataset)
    models = defaultdict[str, list[str]](list)
    for model, names in datasets.items():
        models[_joined(names)].append(model)
    if models:
        parts = (f"{_joined(each)} on {names}" for names, each in models.items())
        yield f"We trained {'; '.join(parts)}."


def _model(workload: Workload) -> str:
    facts = []
    if workload.backbone:
        facts.append(f"{'pretrained ' if workload.weights else ''}{workload.backbone} backbone")
    elif workload.auto_model:
        facts.append("pretrained" if workload.pretrained else "random weights")
    elif workload.weights:
        facts.append("pretrained")
    if workload.lora:
        facts.append(f"LoRA of rank {workload.lora.rank}")
    if workload.packing:
        facts.append("packed sequences")
    return f"{workload.model} ({', '.join(facts)})" if facts else workload.model


def _hardware(run: Record) -> str:
    hardware = run.hardware
    processes = run.effective.processes or 1
    if hardware.gpus:
        return f"{processes} × {hardware.gpus[0]}, hosted by {hardware.cpu}"
    threads = counted(run.effective.threads or 1, "thread")
    return f"{hardware.cpu}, {f'{processes} processes of ' if processes > 1 else ''}{threads}"


def _software(study: Study, runs: Sequence[Record]) -> Iterator[str]:
    """The libraries, and the recipes of the runs that follow one."""
    versions = _versions(runs)
    following = [run for run in runs if not run.script or study.has_recipes_for_commands]
    if len(following) == len(runs):
        libraries = f"{_joined(versions)}, with " if versions else ""
        yield f"The runs used {libraries}{_recipes(study, runs)}."
        return
    if versions:
        yield f"The runs used {_joined(versions)}."
    if following:
        yield f"The built-in workloads ran with {_recipes(study, following)}."


def _recipes(study: Study, runs: Sequence[Record]) -> str:
    recipes = []
    for recipe in dict.fromkeys(run.recipe for run in runs):
        mine = [run.effective for run in runs if run.recipe == recipe]
        compiled = sum(bool(each.compile) for each in mine)
        precisions = sorted({each.precision for each in mine if each.precision})
        facts = [_joined(precisions, "or")] if precisions else []
        if any(each.tf32_matmul or each.tf32_cudnn for each in mine):
            facts.append("TF32 allowed")
        if any(each.fast_layers for each in mine):
            facts.append("faster forms of some layers")
        if any(each.shard for each in mine):
            facts.append("sharded")
        if any(each.offload for each in mine):
            facts.append("offloaded to host memory")
        facts += sorted({f"{each.weights_dtype} weights" for each in mine if each.weights_dtype})
        facts += sorted({f"frozen weights in {e.frozen_dtype}" for e in mine if e.frozen_dtype})
        facts += sorted({f"{each.attention} attention" for each in mine if each.attention})
        if any(each.activation_checkpointing for each in mine):
            facts.append("activation checkpointing")
        if any(each.compile is not None for each in mine):
            some = f"compiled in {compiled} of {len(mine)} runs"
            facts.append({0: "not compiled", len(mine): "compiled"}.get(compiled, some))
        if study.recipes[recipe].python:
            facts += _versions([run for run in runs if run.recipe == recipe])
        facts += [
            f"{name}={value}" for name, value in study.recipes[recipe].recorded()["env"].items()
        ]
        label = study.label(recipe)
        recipes.append(f"{label} ({', '.join(facts)})" if facts else label)
    noun = "recipes" if len(recipes) > 1 else "recipe"
    return f"the {noun} {_joined(recipes)}"


def _versions(runs: Sequence[Record]) -> list[str]:
    return [
        f"{title} {_joined(found, 'or')}"
        for name, title in LIBRARIES.items()
        if (found := sorted({run.libraries[name] for run in runs if name in run.libraries}))
    ]


def _work(study: Study, runs: Sequence[Record], is_compared: bool) -> Iterator[str]:
    """What timetrial's own loop did in these runs."""
    workloads = [study.built_in[name] for name in {run.workload for run in runs}]
    exceptions = []
    if any(workload.open for workload in workloads):
        exceptions.append("open entries")
    if any(workload.scaling == "weak" for workload in workloads):
        exceptions.append("weak scaling")
    if len(study.built_in) < len(study.workloads):
        exceptions.append("commands")
    every = f"Apart from {_joined(exceptions)}, every" if exceptions else "Every"
    if runs and is_compared:
        yield (
            f"{every} {'recipe' if study.compares_recipes else 'target'} was given the same "
            "initial weights, samples, order and global batch; each comparison was checked for "
            "that, and any difference is noted with its result."
        )
    built_in = {
        workload.task
        for workload in workloads
        if not (workload.has_model_file or workload.auto_model)
    }
    yield from (sentence for task, sentence in OWN_FORWARD.items() if task in built_in)
    if several := [run.effective for run in runs if _has_processes(run)]:
        ways = ("FSDP2" if each.shard else "DistributedDataParallel" for each in several)
        local = "; any batch normalisation was local" if has_local_batch_norm(study, runs) else ""
        yield f"Several processes used {_joined(ways, 'or')}{local}."


def _commands(runs: Sequence[Record], is_compared: bool) -> Iterator[str]:
    if not runs:
        return
    ways = {
        "optimizer": "by its optimiser steps",
        "progress": "by the step numbers that it printed",
        "whole": "as a whole, with its start-up",
    }
    used = _joined((ways[run.script.timed_by] for run in runs if run.script), "or")
    which = "Each" if len({run.workload for run in runs}) > 1 else "The"
    precisions = sorted({run.effective.precision for run in runs if run.effective.precision})
    precision = f" in {_joined(precisions, 'or')}" if precisions else ""
    unchecked = "; its data was not checked" if is_compared else ""
    yield f"{which} command ran unmodified{precision}, and was timed {used}{unchecked}."
    stopped = [run for run in runs if was_stopped([run])]
    if steps := _range(filter(None, (run.effective.steps for run in stopped))):
        some = "It was" if len(stopped) == len(runs) else "Some runs were"
        yield f"{some} stopped after {steps} timed steps."


def _range(values: Iterable[Any], write: Callable[[Any], str] = "{:,}".format) -> str:
    ends = sorted(set(values))
    return " to ".join(map(write, dict.fromkeys([*ends[:1], *ends[-1:]])))


def _joined(texts: Iterable[str], word: str = "and") -> str:
    *others, last = dict.fromkeys(texts)
    return f"{', '.join(others)} {word} {last}" if others else last
