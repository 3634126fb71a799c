"""Find the records that count for a study, but that a new run would no longer repeat."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from timetrial.common.files import remembered_sha256
from timetrial.records.format import Record
from timetrial.records.matching import all_matching
from timetrial.records.protocol import PROTOCOL
from timetrial.study.settings import Study
from timetrial.study.user_files import is_local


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
