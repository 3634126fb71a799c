"""The sentences of the methods paragraph that say what ran: hardware, models and software."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from timetrial.analysis.cells import was_stopped
from timetrial.common.messages import counted
from timetrial.publish.text.wording import joined, value_range
from timetrial.records.format import Record
from timetrial.records.parts import Effective
from timetrial.study.settings import Study
from timetrial.study.workload import Workload

LIBRARIES = {
    **{"torch": "PyTorch", "jax": "JAX", "tensorflow": "TensorFlow", "cuda": "CUDA"},
    **{"timm": "timm", "transformers": "transformers"},
}
OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD with momentum"}
OWN_FORWARD = {
    "masked-lm": "For BERT, timetrial calls the layers itself in place of the "
    "library's forward pass, and applies the output head to the masked tokens only.",
    "causal-lm": "For GPT-2, timetrial calls the layers itself in place of the "
    "library's forward pass, with PyTorch's fused attention and no mask or cache.",
}


def setup_sentences(study: Study, runs: Sequence[Record], is_compared: bool) -> list[str]:
    return [
        _scope(study, runs),
        *_models(study, runs),
        *_training(study, [run for run in runs if not run.script]),
        *_software(study, runs),
        *_commands([run for run in runs if run.script], is_compared),
        *_work(study, [run for run in runs if not run.script], is_compared),
    ]


def has_local_batch_norm(study: Study, runs: Iterable[Record]) -> bool:
    """Whether a built-in model of images, which may have BatchNorm, ran in several processes."""
    several = {run.workload for run in runs if not run.script and has_processes(run)}
    return any(study.built_in[name].modality.has_pixels for name in several)


def has_processes(run: Record) -> bool:
    return (run.effective.processes or 1) > 1


def _scope(study: Study, runs: Sequence[Record]) -> str:
    systems = []
    for target in dict.fromkeys(run.target for run in runs):
        kinds = joined((_hardware(run) for run in runs if run.target == target), "or")
        systems.append(f"{study.label(target)} ({kinds})")
    count = len({study.typed_name(run.workload) for run in runs})
    work = f"the training of {counted(count, 'workload')}"
    if all(run.script for run in runs):
        work = counted(count, "training command")
    return f"We timed {work} with timetrial on {joined(systems)}."


def _models(study: Study, runs: Sequence[Record]) -> Iterator[str]:
    """Name each built-in model once, with the datasets that it was trained on."""
    datasets = defaultdict[str, list[str]](list)
    for name, target in dict.fromkeys(run.cell[:2] for run in runs if not run.script):
        workload = study.built_in[name].on(target)
        datasets[model_name(workload)].append(workload.dataset)
    models = defaultdict[str, list[str]](list)
    for model, names in datasets.items():
        models[joined(names)].append(model)
    if models:
        parts = (f"{joined(each)} on {names}" for names, each in models.items())
        yield f"We trained {'; '.join(parts)}."


def _training(study: Study, runs: Sequence[Record]) -> Iterator[str]:
    """The optimiser, batch, size and steps. Workloads that agree in them are named together."""
    by_workload = defaultdict[str, list[Record]](list)
    for run in runs:
        by_workload[study.typed_name(run.workload)].append(run)
    names = defaultdict[str, list[str]](list)
    for name, mine in by_workload.items():
        optimizers = (OPTIMIZERS[run.settings["workload"]["optimizer"]] for run in mine)
        steps = value_range(filter(None, (run.effective.steps for run in mine)))
        at_most = "at most " if mine[0].reached is not None else ""
        facts = [
            joined(optimizers, "or"),
            f"a global batch of {value_range(run.effective.global_batch or 0 for run in mine)}",
            sample_size(mine),
            steps and f"{at_most}{steps} steps",
        ]
        names[joined(filter(None, facts))].append(study.label(name))
    if len(names) == 1:
        yield f"Training used {min(names)}."
    elif names:
        yield f"Training used {'; '.join(f'{k} for {joined(each)}' for k, each in names.items())}."


def sample_size(runs: Sequence[Record]) -> str:
    """Such as `images of 224×224 pixels`. It is empty if the records do not say."""
    if sizes := sorted({run.effective.image_size for run in runs if run.effective.image_size}):
        return f"images of {joined(('×'.join(map(str, size)) for size in sizes), 'or')} pixels"
    lengths = [
        run.effective.sequence_length or (run.script and run.script.sequence_length) for run in runs
    ]
    if tokens := value_range(filter(None, lengths)):
        return f"sequences of {'up to ' if runs[0].amount else ''}{tokens} tokens"
    return ""


def model_name(workload: Workload) -> str:
    workload = workload.without_paths()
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
    name = workload.model.removeprefix("./")
    return f"{name} ({', '.join(facts)})" if facts else name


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
        libraries = f"{joined(versions)}, with " if versions else ""
        yield f"The runs used {libraries}{_recipes(study, runs)}."
        return
    if versions:
        yield f"The runs used {joined(versions)}."
    if following:
        yield f"The built-in workloads ran with {_recipes(study, following)}."


def _recipes(study: Study, runs: Sequence[Record]) -> str:
    recipes = []
    for recipe in dict.fromkeys(run.recipe for run in runs):
        mine = [run.effective for run in runs if run.recipe == recipe]
        precisions = sorted({each.precision for each in mine if each.precision})
        facts = [joined(precisions, "or")] if precisions else []
        counts = Counter(fact for each in mine for fact in _facts(each))
        for fact, count in counts.items():
            facts.append(fact if count == len(mine) else f"{fact} in {count} of {len(mine)} runs")
        if "compiled" not in counts and any(each.compile is not None for each in mine):
            facts.append("not compiled")
        if study.recipes[recipe].python:
            facts += _versions([run for run in runs if run.recipe == recipe])
        facts += [
            f"{name}={value}" for name, value in study.recipes[recipe].recorded()["env"].items()
        ]
        label = study.label(recipe)
        recipes.append(f"{label} ({', '.join(facts)})" if facts else label)
    noun = "recipes" if len(recipes) > 1 else "recipe"
    return f"the {noun} {joined(recipes)}"


def changes_made(effective: Effective) -> list[str]:
    return [name for name, state in (effective.changes or {}).items() if state == "made"]


def _facts(effective: Effective) -> list[str]:
    """What a run read back of its recipe."""
    tf32 = {"matrix products": effective.tf32_matmul, "convolutions": effective.tf32_cudnn}
    allowed = [kind for kind in tf32 if tf32[kind]]
    only = " only" if len(allowed) == 1 else ""
    made = changes_made(effective)
    facts = [
        allowed and f"TF32 for {joined(allowed)}{only}",
        effective.cudnn_autotune and "cuDNN's autotuning",
        effective.channels_last and "channels last",
        effective.fused_optimizer and "a fused optimiser",
        effective.fast_layers and "faster forms of some layers",
        effective.input == "decoded" and "images decoded in advance",
        effective.data_in == "device" and "the data held on the GPU",
        effective.cuda_graph and "whole steps replayed as CUDA graphs",
        effective.shard and "sharded",
        effective.offload and "offloaded to host memory",
        effective.weights_dtype and f"{effective.weights_dtype} weights",
        effective.frozen_dtype and f"frozen weights in {effective.frozen_dtype}",
        effective.attention and f"{effective.attention} attention",
        effective.activation_checkpointing and "activation checkpointing",
        effective.compile and "compiled",
        made and f"changed by timetrial in {joined(made)}",
    ]
    return [fact for fact in facts if isinstance(fact, str)]


def _versions(runs: Sequence[Record]) -> list[str]:
    return [
        f"{title} {joined(found, 'or')}"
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
    every = f"Apart from {joined(exceptions)}, every" if exceptions else "Every"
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
    if several := [run.effective for run in runs if has_processes(run)]:
        ways = ("FSDP2" if each.shard else "DistributedDataParallel" for each in several)
        local = "; any batch normalisation was local" if has_local_batch_norm(study, runs) else ""
        yield f"Several processes used {joined(ways, 'or')}{local}."


def _commands(runs: Sequence[Record], is_compared: bool) -> Iterator[str]:
    if not runs:
        return
    ways = {
        "optimizer": "by its optimiser steps",
        "progress": "by the step numbers that it printed",
        "whole": "as a whole, with its start-up",
    }
    used = joined((ways[run.script.timed_by] for run in runs if run.script), "or")
    which = "Each" if len({run.workload for run in runs}) > 1 else "The"
    precisions = sorted({run.effective.precision for run in runs if run.effective.precision})
    precision = f" in {joined(precisions, 'or')}" if precisions else ""
    unchecked = "; its data was not checked" if is_compared else ""
    how = (
        "with its files unmodified" if any(run.effective.changes for run in runs) else "unmodified"
    )
    yield f"{which} command ran {how}{precision}, and was timed {used}{unchecked}."
    stopped = [run for run in runs if was_stopped([run])]
    if steps := value_range(filter(None, (run.effective.steps for run in stopped))):
        some = "It was" if len(stopped) == len(runs) else "Some runs were"
        yield f"{some} stopped after {steps} timed steps."
    epochs = [run.script.epoch for run in runs if run.script and run.script.epoch]
    if thinned := [epoch for epoch in epochs if epoch.is_thinned]:
        whose = "Its" if len(thinned) == len(runs) else "In some runs, its"
        yield f"{whose} DataLoader gave batches from all over an epoch."
    if any(epoch.end_seconds is not None for epoch in epochs):
        yield "Where an epoch's end was timed, the throughput includes it once for each epoch."
