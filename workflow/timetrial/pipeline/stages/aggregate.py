"""Compute every table from the records."""

from timetrial.analysis.external.mllog import write_logs
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.common.files import write_atomically
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.documents import documents
from timetrial.records.matching import matching_records
from timetrial.records.store import read_records


def aggregate(scratch: Scratch) -> None:
    study = scratch.work().study
    records = read_records(study.runs_dir).live
    write_tables(build_tables(study, records), study.results)
    for name, text in documents(study, records, study.results).items():
        write_atomically(study.results / "tables" / name, text)
    write_logs(study, matching_records(study, records))


if __name__ == "__main__":
    run_stage(aggregate)
