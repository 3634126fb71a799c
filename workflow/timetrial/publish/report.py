"""report.html: one page with everything in it."""

import base64
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from timetrial.analysis.tables import read_table
from timetrial.publish import wording
from timetrial.study.catalog import named_datasets
from timetrial.study.files import write_atomically
from timetrial.study.settings import Study, Workload
from timetrial.study.words import counted

FIGURES = ("speedup", "throughput", "learning")
NUMERIC = {
    *("Runs", "Samples/s", "Speedup", "95% interval", "Total (s)", "Total speedup"),
    *("Processes", "Threads each", "Host memory", "Training", "Validation", "Classes", "Skipped"),
    *("Global batch", "Workloads", "Hardware gain", "Software gain", "Both"),
}


def write_report(study: Study, caveats: Sequence[str]) -> None:
    results = study.results
    speedup, systems = read_table(results, "speedup"), read_table(results, "systems")
    gains = read_table(results, "gains")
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
        answers=wording.answers(read_table(results, "overall"), speedup),
        figures={name: _embedded(results / "figures" / f"{name}.svg") for name in FIGURES},
        speedup=wording.speedup_table(speedup),
        groups=_groups(read_table(results, "groups")),
        gains=wording.gains_table(gains),
        gain_sentences=wording.gain_sentences(gains),
        plain_recipe=next(iter(gains.baseline_recipe), None),
        systems=_systems(systems, study),
        workloads=_workloads(study),
        datasets=_datasets(read_table(results, "datasets"), study),
        records=counted(int(systems.runs.sum()), "record"),
        caveats=caveats,
        has_ddp=bool((systems.processes > 1).any()),
        numeric=NUMERIC,
    )
    write_atomically(results / "report.html", page)


def _embedded(svg: Path) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.read_bytes()).decode()}"


def _groups(groups: pd.DataFrame) -> pd.DataFrame:
    several_recipes = groups.recipe.nunique() > 1
    return pd.DataFrame(
        {
            "Group": row.group.capitalize() if row.by == "task" else f"{row.group}s",
            "Target": f"{row.target} ({row.recipe})" if several_recipes else row.target,
            "Workloads": row.workloads,
            "Speedup": wording.times(row.speedup),
            "95% interval": wording.interval(row),
            "": "not like for like" if row.comparable == "false" else "",
        }
        for row in groups.itertuples()
    )


def _systems(systems: pd.DataFrame, study: Study) -> pd.DataFrame:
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
    return pd.DataFrame(
        {
            "Workload": name,
            "Model": _model(each),
            "Dataset": each.dataset,
            "Image": "×".join(map(str, each.image_size)) if each.image_size else "from the data",
            "Global batch": each.batch_size,
            "Length": counted(each.steps or each.epochs or 1, "step" if each.steps else "epoch"),
        }
        for name, each in study.workloads.items()
    )


def _model(workload: Workload) -> str:
    arguments = [f"{key}={value}" for key, value in workload.model_args.items()]
    return ", ".join(
        filter(None, [workload.model, workload.backbone, workload.weights, *arguments])
    )


def _datasets(datasets: pd.DataFrame, study: Study) -> pd.DataFrame:
    rows = []
    for (name, _), splits in datasets.groupby(["dataset", "annotation"], sort=False):
        train, val = (splits[splits.split == split].iloc[0] for split in ("train", "val"))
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
