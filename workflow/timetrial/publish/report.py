"""report.html: one page with everything in it."""

import base64
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from timetrial.analysis.columns import COLUMNS
from timetrial.analysis.tables import read_table
from timetrial.publish import others, readable, sentences, wording
from timetrial.publish.contents import FIGURES_BY_NOTEBOOK, notebooks_for
from timetrial.publish.style import FORMATS
from timetrial.study.catalog import named_datasets
from timetrial.study.files import write_atomically
from timetrial.study.settings import Study
from timetrial.study.words import counted
from timetrial.study.workload import Workload

TEXT_COLUMNS = {
    *("Workload", "Target", "Recipe", "Group", "Quality", "Goal", "Against", "Energy of"),
    *("Precision", "PyTorch", "Dataset", "Sample", "Length", "Source", "Measured as", "Round"),
    *("System", "Benchmark", "Division", "Figure", "Reproduced"),
}
PROSE_COLUMNS = {"Note", "Model", "Hardware"}


def write_report(study: Study, caveats: Sequence[str]) -> None:
    results = study.results
    tables = {name: read_table(results, name) for name in COLUMNS}
    notebooks = notebooks_for(study, has_forecasts=not tables["forecast"].empty)
    _remove_leftovers(results, FIGURES_BY_NOTEBOOK.keys() - notebooks.keys())
    figures = [name for names in notebooks.values() for name in names]
    environment = Environment(
        loader=PackageLoader("timetrial.publish", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = environment.get_template("report.html").render(
        study=study,
        tables=tables,
        readable=readable,
        others=others,
        sentences=sentences,
        answers=sentences.headlines(results),
        figures={name: _embedded(results / "figures" / f"{name}.svg") for name in figures},
        published=tables["published"][tables["published"].source.isin(list(study.published))],
        systems=_systems(tables["systems"]),
        workloads=_workloads(study),
        datasets=_datasets(tables["datasets"], study),
        records=counted(int(tables["systems"].runs.sum()), "record"),
        caveats=caveats,
        has_ddp=bool((tables["systems"].processes > 1).any()),
        text_columns=TEXT_COLUMNS,
        prose_columns=PROSE_COLUMNS,
    )
    write_atomically(results / "report.html", page)


def _remove_leftovers(results: Path, notebooks: Iterable[str]) -> None:
    """A figure that the study no longer draws would still show its old numbers."""
    for notebook in notebooks:
        (results / "notebooks" / f"{notebook}.ipynb").unlink(missing_ok=True)
        for figure, suffix in product(FIGURES_BY_NOTEBOOK[notebook], FORMATS):
            (results / "figures" / f"{figure}.{suffix}").unlink(missing_ok=True)


def _embedded(svg: Path) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.read_bytes()).decode()}"


def _systems(systems: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "Target": row.target,
            "Recipe": row.recipe,
            "Hardware": " on ".join(filter(None, [row.gpu, f"{row.cpu} ({row.arch})"])),
            "Processes": row.processes,
            "Threads each": row.threads,
            "Host memory": f"{row.memory_gib:,.0f} GiB",
            "Precision": row.precision,
            "PyTorch": row.torch,
            "Runs": row.runs,
        }
        for row in systems.itertuples()
    )
    return table.fillna(wording.MISSING)


def _workloads(study: Study) -> pd.DataFrame:
    entries = [
        (f"{name} (open, on {target})" if target else name, workload.on(target))
        for name, workload in study.workloads.items()
        for target in ("", *workload.open)
    ]
    return pd.DataFrame(
        {
            "Workload": name,
            "Model": _model(each),
            "Dataset": each.dataset,
            "Sample": _sample(each),
            "Global batch": f"{each.batch_size}{' a process' if each.scaling == 'weak' else ''}",
            "Length": ("up to " if each.quality_target else "")
            + counted(each.steps or each.epochs or 1, "step" if each.steps else "epoch"),
        }
        for name, each in entries
    )


def _sample(workload: Workload) -> str:
    if workload.reads_text:
        return f"{workload.sequence_length} tokens"
    return "×".join(map(str, workload.image_size)) if workload.image_size else "from the data"


def _model(workload: Workload) -> str:
    arguments = [f"{key}={value}" for key, value in workload.model_args.items()]
    return ", ".join(
        filter(None, [workload.model, workload.backbone, workload.weights, *arguments])
    )


def _datasets(datasets: pd.DataFrame, study: Study) -> pd.DataFrame:
    rows = []
    splits = (datasets[datasets.split == split].itertuples() for split in ("train", "val"))
    for train, val in zip(*splits, strict=True):
        name = train.dataset
        described = "" if study.dataset(name).path else named_datasets()[name].description
        rows.append(
            {
                "Dataset": name,
                "Training": f"{train.samples:,}",
                "Validation": f"{val.samples:,}",
                "Classes": train.classes,
                "Skipped": train.skipped + val.skipped,
                "Note": f"{described} {train.note}".strip(),
            }
        )
    return pd.DataFrame(rows)
