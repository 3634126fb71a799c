"""Turn a study's records into its tables, figures and report."""

from contextlib import suppress
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import remove_folder, write_atomically
from timetrial.common.machine import usable_cores
from timetrial.common.messages import say
from timetrial.data.source import distinct, sources_of
from timetrial.publish.contents import DOCUMENT_NAMES, further_notebooks
from timetrial.publish.dataset_summaries import has_summary, write_summary
from timetrial.records.matching import matching_records
from timetrial.records.store import read_records
from timetrial.running.drawn import users_files
from timetrial.running.freshness import outcome_of
from timetrial.running.inputs import prepare_and_show
from timetrial.running.work import DOCUMENTS, OUTCOME, SUMMARY, Work, read_outcome

# Each step imports its own libraries, since Snakemake starts a process for each.


def publish(work: Work) -> None:
    from timetrial.running.figures import draw_figures, run_own_notebook

    logs = Path("logs", work.study.name)
    logs.mkdir(parents=True, exist_ok=True)
    review(work)
    write_all_tables(work)
    draw_figures(work, logs / "figures.log", usable_cores())
    write_page(work)
    for name in further_notebooks(work.study):
        if run_own_notebook(work, name, logs / "figures.log"):
            write_page(work)


def review(work: Work) -> None:
    """Note what the report is built from, and which of the records are stale."""
    study = work.study
    stored = read_records(study.runs_dir)
    sources = sources_of(study)
    # Only now are these prepared, because a failure would block the report, which needs no data.
    for source in distinct(sources[name] for name in work.may_be_stale):
        try:
            if not source.manifest():
                prepare_and_show(study, source)
        except InputError as error:
            say(f"Could not tell whether the data has changed since it was measured: {error}")
    for source in distinct(sources.values()):
        with suppress(InputError):
            if (manifest := source.manifest()) and not has_summary(study, source, manifest):
                write_summary(study, source, source.verified(say))
    for earlier in set(work.folder.parent.glob("call-*")) - {work.folder}:
        remove_folder(earlier)
    outcome = outcome_of(study, stored, sources)
    write_atomically(work.folder / OUTCOME, outcome.model_dump_json())


def write_all_tables(work: Work) -> None:
    """Write every CSV table, and the Markdown and LaTeX of those that have rows."""
    from timetrial.analysis.external.mllog import write_logs
    from timetrial.analysis.tables import build_tables, write_tables
    from timetrial.publish.documents import documents

    study = work.study
    records = read_records(study.runs_dir).live
    write_tables(build_tables(study, records), study.results)
    texts = documents(study, records, study.results)
    for name in DOCUMENT_NAMES:
        if name in texts:
            write_atomically(study.results / "tables" / name, texts[name])
        else:
            (study.results / "tables" / name).unlink(missing_ok=True)
    write_atomically(work.folder / DOCUMENTS, "\n".join(texts))
    write_logs(study, matching_records(study, records))


def write_page(work: Work) -> None:
    """Write report.html, and its summary for the terminal."""
    from timetrial.publish.report import write_report
    from timetrial.running.summary import summary

    study = work.study
    write_report(study, read_outcome(work.folder).caveats, work.figures, users_files(study))
    write_atomically(work.folder / SUMMARY, summary(study))
