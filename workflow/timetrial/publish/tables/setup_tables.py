"""The tables that say what was run: systems, workloads and datasets."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from timetrial.analysis.cells import finished
from timetrial.common.messages import counted
from timetrial.publish.text import wording
from timetrial.records.format import Record
from timetrial.records.matching import matching_records
from timetrial.study.command import Command
from timetrial.study.datasets import named_datasets
from timetrial.study.modalities import Shape
from timetrial.study.settings import Study
from timetrial.study.workload import Workload

WITH_CLASSES = ("labels", "boxes", "masks", "labelled-text")


def systems_table(systems: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Target": row.target,
            "Recipe": row.recipe,
            "Hardware": " on ".join(filter(None, [row.gpu, f"{row.cpu} ({row.arch})"])),
            "Processes": wording.whole(row.processes),
            "Threads each": wording.whole(row.threads),
            "Host memory": f"{row.memory_gib:,.0f} GiB",
            "Precision": row.precision,
            "PyTorch": row.torch,
            "Note": "; ".join(filter(None, [row.instruction_set, row.environment])),
        }
        for row in systems.itertuples()
    )
    return _filled(table)


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, without the columns that are empty."""
    table = table.fillna(wording.MISSING).astype(str)
    return table[[name for name in table if set(table[name]) - {"", wording.MISSING}]]


def workloads_table(study: Study, records: Sequence[Record]) -> pd.DataFrame:
    matching = matching_records(study, records, None)
    batches = defaultdict[str, set[int | None]](set)
    for (name, _, _), found in matching.items():
        batches[name] |= {record.effective.global_batch for record in finished(found)}
    sizes = {
        name: record.effective.image_size
        for (name, target, _), found in matching.items()
        for record in found
        if target not in study.workloads[name].open
    }
    rows = []
    for name, workload in study.workloads.items():
        if isinstance(workload, Command):
            own = _command(workload, batches[name])
            rows.append({"Workload": study.label(name), **own})
            continue
        for target in ("", *workload.open):
            each = workload.on(target).without_paths()
            length = counted(each.steps or each.epochs or 1, "step" if each.steps else "epoch")
            row = {
                "Workload": study.label(name)
                + (f" (open, on {study.label(target)})" if target else ""),
                "Model": _model(each),
                "Dataset": each.dataset,
                "Sample": _sample(each, None if target else sizes.get(name)),
                "Global batch": _batch(each.batch_size, each.scaling),
                "Length": f"up to {length}" if each.quality_target else length,
            }
            rows.append(row)
    table = _filled(pd.DataFrame(rows))
    return table if study.built_in else table.rename(columns={"Model": "Command"})


def _batch(samples: int, scaling: str) -> str:
    return f"{samples} a process" if scaling == "weak" else str(samples)


def _command(command: Command, recorded: set[int | None]) -> dict[str, str]:
    batch = " or ".join(map(str, sorted(filter(None, recorded)))) or "its own"
    if command.samples_per_step:
        batch = _batch(command.samples_per_step, command.scaling)
    return {
        "Model": command.without_paths().command,
        **dict.fromkeys(["Dataset", "Sample"], wording.MISSING),
        "Global batch": batch,
        "Length": counted(command.steps, "step") if command.steps else "to its end",
    }


def _sample(workload: Workload, recorded: Shape | None) -> str:
    modality = workload.modality
    if workload.image_size or not modality.has_pixels:
        return modality.describe(workload.shape())
    return modality.describe(recorded) if recorded else "from the data"


def _model(workload: Workload) -> str:
    arguments = [f"{key}={value}" for key, value in workload.model_args.items()]
    if not workload.pretrained:
        arguments.append("random weights")
    if workload.lora:
        arguments.append(f"LoRA of rank {workload.lora.rank}")
    if workload.packing:
        arguments.append("packed")
    parts = [workload.model, workload.backbone, workload.weights, *arguments]
    return ", ".join(filter(None, parts))


def datasets_table(datasets: pd.DataFrame, study: Study) -> pd.DataFrame:
    rows = []
    splits = (datasets[datasets.split == split].itertuples() for split in ("train", "val"))
    for train, val in zip(*splits, strict=True):
        name = train.dataset
        named = None if study.dataset(name).path else named_datasets().get(name)
        described = named.description if named else ""
        row = {
            "Dataset": name,
            "Training": f"{train.samples:,}",
            "Validation": f"{val.samples:,}",
            "Classes": str(train.classes) if train.annotation in WITH_CLASSES else None,
            "Vocabulary": None if train.annotation in WITH_CLASSES else f"{train.classes:,}",
            "Skipped": train.skipped + val.skipped,
            "Note": f"{described} {train.note}".strip(),
        }
        rows.append(row)
    return _filled(pd.DataFrame(rows))
