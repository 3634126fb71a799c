"""`timetrial fit`: predict each combination's memory, with no GPU, no weights and no data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from timetrial.analysis.cells import Row, names
from timetrial.analysis.tables import as_csv
from timetrial.common.errors import InputError
from timetrial.common.files import require_output, write_output
from timetrial.common.machine import this_machine
from timetrial.common.messages import counted, say
from timetrial.data.fetch.models import download_model
from timetrial.data.source import Source
from timetrial.launch.config import RunConfig
from timetrial.launch.resolve import run_config
from timetrial.planning.capacity import GIB, RESERVED_GIB, RESERVED_SHARE, device_capacity, host_gib
from timetrial.planning.plan import selected_cells
from timetrial.planning.targets import with_targets
from timetrial.publish.documents import as_markdown, markdown_table
from timetrial.publish.text.wording import number
from timetrial.records.store import read_records
from timetrial.running.prediction import Predictor, start_predictor
from timetrial.running.terminal import aligned, footnotes, wrapped
from timetrial.study.datasets import named_datasets
from timetrial.study.settings import Study, uneven_batch
from timetrial.study.spec import Cell, Spec

PARTS = ("weights", "gradients", "optimizer", "activations", "peak")
# Public, as the tables' columns are.
COLUMNS = (
    "workload target recipe weights_gib gradients_gib optimizer_gib activations_gib peak_gib "
    "reserve_gib device_gib host_gib fits change note"
)
HEADINGS = {
    "weights_gib": "Weights",
    "gradients_gib": "Gradients",
    "optimizer_gib": "Optimiser",
    "activations_gib": "Activations",
    "peak_gib": "Peak",
    "device_gib": "Of",
    "host_gib": "Host",
}
VERDICTS = {"true": "yes", "false": "no", "": "unknown"}


@dataclass(frozen=True)
class Output:
    csv: Path | None = None
    markdown: Path | None = None
    assumed: str = ""  # a sentence, in place of what a study file would show


def fit(typed: Study, chosen: Sequence[str], output: Output, classes: int | None = None) -> None:
    """`classes` is given if there is no dataset to read."""
    for file in filter(None, (output.csv, output.markdown)):
        require_output(file)
    table = fit_table(typed, chosen, classes=classes)
    if output.csv:
        write_output(output.csv, as_csv(table))
    marks, notes = footnotes([_notes(row) for row in table.itertuples()])
    cells = [
        [row.workload, row.target, row.recipe, *(number(getattr(row, name)) for name in HEADINGS)]
        for row in table.itertuples()
    ]
    rows = [
        [*each, VERDICTS[fits], mark]
        for each, fits, mark in zip(cells, table.fits, marks, strict=True)
    ]
    header = ["Workload", "Target", "Recipe", *HEADINGS.values(), "Fits", "Note"]
    unit = (
        f"In GiB, for each device; Host is for each node. To fit on a GPU, the peak must leave "
        f"{RESERVED_GIB} GiB and {RESERVED_SHARE:.0%} free."
    )
    below = [line for line in (unit, output.assumed, *notes) if line]
    print(aligned(header, rows), "", *map(wrapped, below), sep="\n")
    if output.markdown:
        text = markdown_table(pd.DataFrame(rows, columns=header), "Predicted memory")
        write_output(output.markdown, "\n".join([text, *(f"{as_markdown(e)}\n" for e in below)]))


def warnings(typed: Study, chosen: Sequence[str]) -> Iterator[str]:
    """For `timetrial check`, about the GPUs. A CPU's trial is here anyway, and costs nothing."""
    for row in fit_table(typed, chosen, only_gpus=True).itertuples():
        if row.fits == "false":
            yield f"Warning: {row.workload} on {row.target} ({row.recipe}) {_why_not(row)}"


def _why_not(row: Any) -> str:
    size = f", at {number(row.peak_gib)} GiB" if pd.notna(row.peak_gib) else ""
    return f"is predicted not to fit{size}: {'; '.join(_notes(row))}."


def _notes(row: Any) -> list[str]:
    return list(filter(None, [row.change and f"it would fit with {row.change}", row.note]))


def fit_table(
    typed: Study, chosen: Sequence[str], only_gpus: bool = False, classes: int | None = None
) -> pd.DataFrame:
    stored = read_records(typed.runs_dir)
    study = with_targets(typed, stored, this_machine())
    targets = study.targets or {}
    wanted = selected_cells(study, chosen)
    cells = [cell for cell in product(study.workloads, targets, study.recipes) if cell in wanted]
    if only_gpus:
        quick = [name for name, each in study.built_in.items() if each.task != "detection"]
        cells = [cell for cell in cells if targets[cell[1]].gpus and cell[0] in quick]
    rows = []
    if cells:
        say(f"Predicting the memory of {counted(len(cells), 'combination')}")
        with start_predictor() as process:
            rows = [names(cell) | _row(study, cell, process, classes) for cell in cells]
    table = pd.DataFrame(rows, columns=COLUMNS.split())
    return table.fillna(dict.fromkeys(["fits", "change", "note"], ""))


def _row(study: Study, cell: Cell, predictor: Predictor, classes: int | None) -> Row:
    name, target_name, _ = cell
    target = (study.targets or {})[target_name]
    if name not in study.built_in:
        return {"note": "unknown, since a command's model cannot be seen without running it"}
    workload = study.built_in[name].on(target_name)
    if problem := uneven_batch(workload, target_name, target):
        return {"note": f"unknown, since batch_size {problem.partition('.')[0]}"}
    try:
        if workload.auto_model:
            download_model(workload.auto_model, study.data_dir, with_weights=False)
    except InputError as error:
        return {"note": f"unknown, since its config.json could not be had: {error}".rstrip(".")}
    config, notes = _config(study, cell)
    if classes:
        notes = []
        if workload.modality.has_pixels:
            config = replace(config, model=replace(config.model, classes=classes))
    capacity = device_capacity(target, this_machine())
    room = (capacity.gib - capacity.reserve_gib) * GIB if capacity else None
    answer = predictor.ask(config, room)
    if "error" in answer:
        raise InputError(f"workloads.{study.typed_name(name)}.{answer['error']}")

    row: Row = {f"{part}_gib": answer[part] / GIB for part in PARTS if answer[part] is not None}
    row |= {"host_gib": answer["host"] * target.processes / GIB, "change": answer.get("change")}
    if answer["unknown"]:
        notes.append(f"the activations are unknown, since {answer['unknown']}")
    if workload.task == "detection":
        notes.append("carried on from real steps on one and two blank images")
    if answer["is_compiled"]:
        notes.append("for the model before it is compiled, which usually saves some memory")
    if not capacity:
        key = "memory_gb" if target.device == "cpu" else "device_memory_gb"
        notes.append(f"the target's memory is unknown (set '{key}')")
    else:
        row |= {"device_gib": capacity.gib, "reserve_gib": capacity.reserve_gib}
        notes.append(capacity.remark)
        if "change" in answer:
            row["fits"] = "false"
            if not (answer["change"] or answer["unknown"]):
                notes.append("no recipe makes it fit, so take more devices, LoRA or bf16 weights")
        elif not answer["unknown"]:
            row["fits"] = "true"
    if target.gpus and row["host_gib"] > (host_gib(target) or row["host_gib"]):
        row["fits"] = "false"
        notes.append(f"the host needs more than the target's 'memory_gb' of {target.memory_gb:g}")
    return row | {"note": "; ".join(filter(None, notes))}


def _config(study: Study, cell: Cell) -> tuple[RunConfig, list[str]]:
    """The run's config, and what has been assumed if its data is not prepared."""
    name, target, recipe = cell
    workload = study.built_in[name].on(target)
    dataset = study.dataset(workload.dataset)
    source = Source.of(workload, dataset, study.data_dir.absolute())
    store = None
    with suppress(InputError):  # the data need not be here
        store = source.store if source.manifest() else None
    spec = Spec(
        workload_name=name,
        workload=workload,
        target_name=target,
        target=(study.targets or {})[target],
        recipe=recipe,
        recipe_settings=study.recipes[recipe],
        dataset=dataset,
        runs_dir=study.runs_dir,
        data_dir=study.data_dir.absolute(),
        store=store,
    )
    config = run_config(spec)
    if store:
        return config, []
    assumed = []
    named = None if dataset.path else named_datasets().get(workload.dataset)
    classes = named and named.classes
    if workload.tokenizing and isinstance(workload.tokenizing.tokenizer, int):
        classes = workload.tokenizing.tokenizer
    elif not workload.auto_model and not classes:
        assumed.append(f"{config.model.classes} classes")
    if workload.modality.has_pixels and not workload.image_size:
        assumed.append(f"images of {workload.modality.describe(config.model.shape)}")
    if workload.modality.needs_auto_model:
        assumed.append("the longest samples that are allowed")
    model = replace(config.model, classes=classes or config.model.classes)
    notes = [f"assuming {' and '.join(assumed)}, until `snakemake prepare` has read the data"]
    return replace(config, model=model), notes if assumed else []
