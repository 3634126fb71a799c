"""Find the records that count for a study, but that a new run would no longer repeat."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from timetrial.common.files import remembered_sha256, write_atomically
from timetrial.records.format import Record
from timetrial.records.imports import import_hashes, imported_from_beside
from timetrial.records.matching import all_matching, model_file
from timetrial.records.old_variables import wrongly_hidden
from timetrial.records.protocol import PROTOCOL
from timetrial.records.store import IMPORTS, VARIABLES, StoredRecords
from timetrial.study.settings import Study
from timetrial.study.user_files import is_local


def complete_old_records(study: Study, stored: StoredRecords) -> None:
    """Note today's files and variables where a record lacks them, so that an edit is noticed."""
    for record in all_matching(study, stored.live):
        path = stored.paths[record.run_id]
        variables = wrongly_hidden(record, study.recipes[record.recipe])
        if variables and record.noted_variables is None:
            record.noted_variables = variables
            write_atomically(path.with_suffix(VARIABLES), json.dumps(variables))
        file = model_file(study, record.cell) if record.imports is None else None
        if file and (found := import_hashes(file.parent, imported_from_beside(file.absolute()))):
            record.imports = found
            write_atomically(path.with_suffix(IMPORTS), json.dumps(found))


def stale_records(
    study: Study,
    records: Iterable[Record],
    data_hashes: Mapping[str, str],
    model_hashes: Mapping[tuple[str, bool], str] = {},
) -> list[tuple[Record, str]]:
    """Each stale record, with what has changed. `data_hashes` are today's, by workload."""
    stale = []
    hash_of = cache(remembered_sha256)
    for record in all_matching(study, records):
        weights = ""
        model = None
        if record.workload in study.built_in:
            workload = study.built_in[record.workload].on(record.target)
            weights = workload.weights or ""
            model = model_hashes.get((workload.model, workload.pretrained))
        is_here = is_local(weights) and Path(weights).is_file()
        if is_here and not hash_of(Path(weights)).startswith(str(record.hashes.weights)):
            stale.append((record, "the weights file"))
        elif model not in (None, record.hashes.weights):
            stale.append((record, "the model's folder"))
        elif data_hashes.get(record.workload) not in (None, record.hashes.data):
            stale.append((record, "the data"))
        elif record.protocol != PROTOCOL:
            stale.append((record, "the measuring code"))
    return stale
