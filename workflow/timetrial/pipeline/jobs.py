"""The program behind the rules: `python -m timetrial.pipeline.jobs SCRATCH STAGE ARGUMENT...`."""

import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import product
from pathlib import Path

from timetrial.data.source import distinct, sources_of
from timetrial.measure.decoding import decoded_for
from timetrial.pipeline import console, preflight
from timetrial.pipeline.freshness import caveats, find_stale, report_digest
from timetrial.pipeline.locks import end_with_snakemake
from timetrial.pipeline.scratch import Outcome, Scratch, run_name
from timetrial.pipeline.training import train
from timetrial.publish.contents import FIGURES_BY_NOTEBOOK
from timetrial.publish.dataset_summaries import has_summary, write_summary
from timetrial.study.errors import FULL_DISK, InputError, about, is_full_disk
from timetrial.study.files import exclusively, write_atomically
from timetrial.study.plan import matching_records
from timetrial.study.shelf import read_shelf


def download(scratch: Scratch, log: Path, name: str) -> None:
    sources = sources_of(scratch.work().study).values()
    next(source for source in sources if source.name == name).obtain(console.say)
    write_atomically(scratch.receipt("download", name), "")


def weights(scratch: Scratch, log: Path, workload: str) -> None:
    study = scratch.work().study
    preflight.fetch_weights(workload, study.workloads[workload], study.data_dir)
    write_atomically(scratch.receipt("weights", workload), "")


def prepare(scratch: Scratch, log: Path, key: str) -> None:
    work = scratch.work()
    sources = sources_of(work.study)
    source = next(source for source in sources.values() if source.key == key)
    try:
        manifest = source.prepare()
        summary = write_summary(work.study, source, manifest)
        console.say(console.dataset_result(source.name, manifest, summary))
    except InputError as error:
        if any(sources[name] == source for name in work.needs_data):
            raise
        console.say(f"Could not tell whether the data has changed since it was measured: {error}")
    write_atomically(scratch.receipt("prepare", key), "")


def decode(scratch: Scratch, log: Path) -> None:
    """Here and now, so that no cluster job holds a GPU while it decodes."""
    work = scratch.work()
    study, sources = work.study, sources_of(work.study)
    cells = dict.fromkeys(spec.cell for spec in work.runs) or product(  # `prepare` plans no runs
        work.needs_data, study.targets or {}, study.recipes
    )
    for source in distinct(sources[name] for name in work.needs_data):
        source.verified(console.say)
    for name, target, recipe in cells:
        source = sources[name]
        with about(f"recipes.{recipe}."):
            workload = study.workloads[name].on(target)
            decoded = decoded_for(workload, study.recipes[recipe], source.store)
        if decoded and not decoded.is_written():
            start = time.monotonic()
            with about(f"datasets.{source.name}: "):
                decoded.write()
            console.say(console.decoded_result(source.name, decoded, time.monotonic() - start))
    write_atomically(scratch.receipt("decode", "all"), "")


def freeze(scratch: Scratch, log: Path) -> None:
    """Make the checks that need prepared data, then write every run's spec."""
    work = scratch.work()
    sources = sources_of(work.study)
    manifests = {name: sources[name].prepare() for name in {s.workload_name for s in work.runs}}
    specs = [s.model_copy(update={"store": sources[s.workload_name].store}) for s in work.runs]
    for spec in specs:
        preflight.require_enough_samples(spec, manifests[spec.workload_name])
    unchecked = [
        spec
        for spec in specs
        if spec.workload.weights
        or spec.workload.model_file
        or not (spec.workload.image_size or spec.workload.reads_text)
    ]
    preflight.rehearse(unchecked, models_only=True)
    for number, spec in enumerate(specs, 1):
        write_atomically(scratch.spec_file(run_name(number, spec)), spec.model_dump_json(indent=1))


def collect(scratch: Scratch, log: Path) -> None:
    study = scratch.work().study
    shelf = read_shelf(study.runs_dir)
    sources = sources_of(study)
    notes = caveats(study, shelf, find_stale(study, shelf, sources))
    for source in distinct(sources.values()):
        with suppress(InputError):  # the report can do without the data
            if (manifest := source.manifest()) and not has_summary(study, source, manifest):
                write_summary(study, source, source.verified(console.say))
    digest = report_digest(study, shelf, notes)
    for earlier in set(scratch.folder.parent.glob("call-*")) - {scratch.folder}:
        shutil.rmtree(earlier, ignore_errors=True)
    outcome = Outcome(study=study, digest=digest, caveats=notes)
    write_atomically(scratch.outcome_file, outcome.model_dump_json())


def aggregate(scratch: Scratch, log: Path) -> None:
    from timetrial.analysis.mllog import write_logs
    from timetrial.analysis.tables import build_tables, write_tables
    from timetrial.publish.documents import documents

    study = _outcome(scratch).study
    records = read_shelf(study.runs_dir).live
    write_tables(build_tables(study, records), study.results)
    for name, text in documents(study, records, study.results).items():
        write_atomically(study.results / "tables" / name, text)
    write_logs(study, matching_records(study, records))


def notebook(scratch: Scratch, log: Path, source: str, executed: str) -> None:
    from timetrial.publish.notebooks import run_notebook

    # Kernels that start side by side race for ports. The user's own notebooks run one at a time.
    is_ours = Path(executed).stem in FIGURES_BY_NOTEBOOK
    lock = Path(tempfile.gettempdir()) / f"timetrial-notebooks-{os.getuid()}.lock"
    with exclusively(lock) if is_ours else nullcontext():
        run_notebook(Path(source), Path(executed), _outcome(scratch).study.results)


def report(scratch: Scratch, log: Path) -> None:
    from timetrial.publish.report import write_report

    outcome = _outcome(scratch)
    write_report(outcome.study, outcome.caveats)


def _outcome(scratch: Scratch) -> Outcome:
    return Outcome.model_validate_json(scratch.outcome_file.read_bytes())


STAGES: list[Callable[..., None]] = [
    *(download, weights, prepare, decode, freeze, train),
    *(collect, aggregate, notebook, report),
]


def main(folder: str, stage: str, log_file: str, *arguments: str) -> None:
    scratch, log = Scratch(Path(folder)), Path(log_file)
    end_with_snakemake()
    try:
        log.write_text("")
        {job.__name__: job for job in STAGES}[stage](scratch, log, *arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if is_full_disk(error):
            sys.exit(f"Error: {FULL_DISK}")
        with log.open("a") as output:
            traceback.print_exc(file=output)
        cause = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
        unexpected = f"the {stage} stage failed ({cause}). No record is lost. See {log}."
        write_atomically(
            scratch.problem_file, str(error) if isinstance(error, InputError) else unexpected
        )
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
