"""The text files for a paper: each table as Markdown and LaTeX, the numbers, and the methods."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from timetrial.publish.contents import CAPTIONS, CAPTIONS_ALONE, INTERVALS
from timetrial.publish.shown import shown_table
from timetrial.publish.tables import latex, others, readable, setup_tables
from timetrial.publish.tables.readable import is_numeric
from timetrial.publish.text.allocation import allocation_paragraph
from timetrial.publish.text.methods import methods
from timetrial.publish.text.numbers import numbers_file
from timetrial.records.format import Record
from timetrial.records.matching import all_matching
from timetrial.study.settings import Study

WRITERS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "speedup": readable.speedup_table,
    "overall": readable.averages_table,
    "groups": readable.averages_table,
    "gains": readable.gains_table,
    "efficiency": readable.efficiency_table,
    "scaling": readable.scaling_table,
    "cost": readable.cost_table,
    "sweep": readable.sweep_table,
    "best": readable.best_table,
    "allocation": readable.allocation_table,
    "forecast": readable.forecast_table,
    "time_to_quality": readable.time_to_quality_table,
    "published": others.published_table,
    "comparison": readable.comparison_table,
    "graphcore": others.graphcore_table,
    "announced": others.announced_table,
    "systems": setup_tables.systems_table,
}


def text_tables(
    study: Study, records: Sequence[Record], results: Path, *, whole: bool
) -> dict[str, pd.DataFrame]:
    """`whole` is for the report. A paper gets the rows of `show`, and notes without advice."""
    frames = {name: shown_table(results, name, whole=whole) for name in [*WRITERS, "datasets"]}
    for frame in frames.values():
        if "paper_note" in frame and not whole:
            frame["note"] = frame.paper_note
    published = frames["published"]  # Graphcore's have tables of their own
    frames["published"] = published[published.source.isin(list(study.published))]
    if not (study.built_in or study.has_recipes_for_commands):
        frames["systems"] = frames["systems"].assign(recipe="")
    return {
        **{name: write(frames[name]) for name, write in WRITERS.items()},
        "speedup-column": readable.narrow_speedup_table(frames["speedup"], frames["overall"]),
        "workloads": setup_tables.workloads_table(study, records),
        "datasets": setup_tables.datasets_table(frames["datasets"], study),
    }


def documents(study: Study, records: Sequence[Record], results: Path) -> dict[str, str]:
    """The text of each file, by its name, from the CSV tables. A table with no rows has none."""
    files = {"numbers.tex": numbers_file(study.name, results)}
    paragraphs = {
        "methods": methods(study, records),
    }
    if len(allocation := shown_table(results, "allocation")):
        paragraphs["allocation-paragraph"] = allocation_paragraph(
            study, allocation, all_matching(study, records)
        )
    for name, paragraph in paragraphs.items():
        files[f"{name}.md"] = as_markdown(paragraph) + "\n"
        files[f"{name}.tex"] = latex.paragraph(paragraph)
    priced = what_is_priced(study)
    for name, table in text_tables(study, records, results, whole=False).items():
        if table.empty:
            continue
        caption = _caption(study, name, table, priced)
        files[f"{name}.md"] = markdown_table(table, caption)
        files[f"{name}.tex"] = latex.table(table, caption, study.name, name)
    return files


def what_is_priced(study: Study) -> str:
    has_jobs = all(workload.job for workload in study.workloads.values())
    return "run of the job" if has_jobs else "measured run"


def _caption(study: Study, name: str, table: pd.DataFrame, priced: str) -> str:
    """A table's caption, which names only what the table has."""
    caption = CAPTIONS[name] if "Speedup" in table else CAPTIONS_ALONE.get(name, CAPTIONS[name])
    side = "recipe" if study.compares_recipes else "target"
    caption = caption.format(
        baseline=study.baseline_label, currency=study.currency, side=side, priced=priced
    )
    if "Break-even price" in table:
        caption += ", and break-even price"
    if "Compute alone" in table:
        caption += ". Compute and input alone are in samples a second"
    if "Energy (Wh)" in table:
        caption += ". Energy is that of a whole run, with its warm-up and evaluation"
    return caption + (INTERVALS if readable.has_intervals(table) else "")


def as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&#@]|:(?=//))", r"\\\1", " ".join(text.split()))


def markdown_table(frame: pd.DataFrame, caption: str) -> str:
    header, *rows = ([*map(as_markdown, row)] for row in [frame.columns, *frame.values])
    rule = ["--:" if is_numeric(column) else "---" for column in frame]
    lines = (f"| {' | '.join(cells)} |\n" for cells in [header, rule, *rows])
    return f"{as_markdown(caption)}.\n\n{''.join(lines)}"
