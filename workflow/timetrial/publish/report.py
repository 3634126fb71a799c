"""report.html: one page with everything in it."""

import base64
import html
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from timetrial.analysis.cells import was_stopped
from timetrial.analysis.columns import COLUMNS
from timetrial.analysis.tables import tables_digest
from timetrial.common.files import write_atomically
from timetrial.common.messages import counted, listed
from timetrial.common.shares import percentage
from timetrial.publish.contenders import is_alone
from timetrial.publish.contents import FIGURES, figure_files, figures_digest
from timetrial.publish.dataset_summaries import summaries
from timetrial.publish.documents import text_tables, what_is_priced
from timetrial.publish.shown import shown_table
from timetrial.publish.tables import readable
from timetrial.publish.text import sentences, wording
from timetrial.publish.text.allocation import allocation_paragraph
from timetrial.publish.text.methods import methods
from timetrial.publish.text.operators import profile_sentences
from timetrial.publish.text.setup import has_local_batch_norm
from timetrial.records.format import Record
from timetrial.records.matching import all_matching
from timetrial.records.store import read_records
from timetrial.study.settings import Study

MOST_ROWS = 400  # these two keep the page under 10 MB
EMBEDDED_BYTES = 4_000_000
MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png", ".jpg": "image/jpeg"}


def write_report(
    study: Study, caveats: Sequence[str], figures: Collection[str], saved: Collection[str] = ()
) -> None:
    """`saved` names the files that the user's notebooks have put into figures/."""
    results = study.results
    stored = read_records(study.runs_dir)
    runs = all_matching(study, stored.live)
    tables = {name: shown_table(results, name, whole=True) for name in COLUMNS}
    stems = dict.fromkeys(
        Path(file).stem.removesuffix("-column") for file in saved if not file.endswith(".tex")
    )
    _remove_leftovers(results, set(FIGURES) - {*figures, *stems})
    if not study.show.samples:
        for sheet in results.glob("datasets/*.jpg"):
            sheet.unlink()
    environment = Environment(
        loader=PackageLoader("timetrial.publish", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    embedded = Images(results).address
    environment.globals |= {"embedded": embedded, "counted": counted, "listed": listed}
    environment.globals["percentage"] = percentage
    page = environment.get_template("report.html").render(
        study=study,
        baseline=study.baseline_label,
        tables=tables,
        texts=text_tables(study, stored.live, results, whole=True),
        readable=readable,
        sentences=sentences,
        answers=sentences.headlines(results),
        figures=list(figures),
        alone=is_alone(tables["speedup"]),
        priced=what_is_priced(study),
        stopped=was_stopped(runs),
        further_figures=[name for name in stems if name not in figures],
        picture=partial(_picture, study, saved, embedded),
        most_rows=MOST_ROWS,
        summaries=list(summaries(study, runs)),
        methods=methods(study, stored.live),
        allocation=allocation_paragraph(study, tables["allocation"], runs),
        explained=profile_sentences(tables["operators"], tables["profiles"]),
        records=_records(study, runs, tables["disturbed"]),
        links=[quote(os.path.relpath(stored.paths[run.run_id], results)) for run in runs],
        retired=len(all_matching(study, stored.retired)),
        caveats=caveats,
        tables_digest=tables_digest(results),
        figures_digest=figures_digest(results),
        has_batch_norm=has_local_batch_norm(study, runs),
    )
    write_atomically(results / "report.html", page)


def _remove_leftovers(results: Path, names: Iterable[str]) -> None:
    """Delete the notebooks and figures that the study no longer makes, as they would be stale."""
    for name in names:
        for path in (results / "notebooks" / f"{name}.ipynb", *figure_files(results, name)):
            path.unlink(missing_ok=True)


def _picture(
    study: Study, saved: Collection[str], embedded: Callable[[Path], str], name: str
) -> dict[str, str]:
    """A figure's image for each width, as far as it has one, and a caption that it lacks."""
    found = dict.fromkeys(("wide", "narrow", "caption"), "")
    for key, stem in {"narrow": f"{name}-column", "wide": name}.items():
        paths = [study.results / "figures" / f"{stem}{suffix}" for suffix in MEDIA_TYPES]
        if any(Path(file).stem == name for file in saved):  # the other formats show another figure
            paths = [path for path in paths if path.name in saved]
        if path := next(filter(Path.exists, paths), None):
            found[key] = embedded(path)
            inside = re.search(rb"<dc:description>(.*?)</", path.read_bytes(), re.S)
            if inside and not study.show.captions:
                found["caption"] = html.unescape(inside[1].decode())
    return found


@dataclass
class Images:
    """Puts images into the page while there is room, and then refers to their files."""

    results: Path
    room: int = EMBEDDED_BYTES

    def address(self, path: Path) -> str:
        if (size := path.stat().st_size) > min(self.room, EMBEDDED_BYTES / 4):
            return quote(os.path.relpath(path, self.results))
        self.room -= size
        content = base64.b64encode(path.read_bytes()).decode()
        return f"data:{MEDIA_TYPES[path.suffix]};base64,{content}"


def _records(study: Study, runs: Sequence[Record], disturbed: pd.DataFrame) -> pd.DataFrame:
    notes = {
        row.run_id: f"{'left out' if row.left_out == 'true' else 'disturbed'}: {row.cause}"
        for row in disturbed.itertuples()
    }
    columns: readable.Columns = {
        "Workload": lambda row: study.label(row.run.workload),
        "Target": lambda row: study.label(row.run.target),
        "Recipe": lambda row: _recipe(study, row.run),
        "Record": lambda row: row.run.run_id,
        "Purpose": lambda row: _purpose(row.run),
        "Status": lambda row: row.run.status,
        "Samples/s": lambda row: wording.number(
            row.run.samples_per_second if row.run.purpose.is_timed else None
        ),
        "Training (s)": lambda row: wording.number(row.run.clocks.train),
        "Total (s)": lambda row: wording.number(row.run.clocks.total),
        "Quality": lambda row: wording.quality(row.run.quality.metric, row.run.quality.value),
        "Note": lambda row: notes.get(row.run.run_id, ""),
    }
    frame = pd.DataFrame({"cell": ["/".join(run.cell) for run in runs]})
    frame["run"] = pd.Series(dict(enumerate(runs)), dtype=object)
    return readable.text_table(frame, columns)


def _recipe(study: Study, run: Record) -> str:
    return study.label(run.recipe) if not run.script or study.has_recipes_for_commands else ""


def _purpose(run: Record) -> str:
    if run.purpose.forecast:
        return f"first {percentage(run.purpose.forecast)}, for a forecast"
    return "" if run.purpose.is_timed else run.purpose.label
