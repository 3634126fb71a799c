"""Is the report up to date, and are the records?"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from timetrial.analysis import graphcore, published
from timetrial.data.source import Source
from timetrial.study.errors import InputError
from timetrial.study.files import PACKAGE, PROJECT, digest, sha256_of, source_digest
from timetrial.study.loading import shown
from timetrial.study.own_files import is_local
from timetrial.study.plan import matching_records, stale_records
from timetrial.study.record import Record
from timetrial.study.settings import Study
from timetrial.study.shelf import Shelf
from timetrial.study.words import counted, listed

MOST_NAMED = 6
STALE = "Stale"
REPORT_CODE = ("study", "analysis", "publish")


def find_stale(
    study: Study, shelf: Shelf, sources: Mapping[str, Source]
) -> list[tuple[Record, str]]:
    hashes = {}
    for name, source in sources.items():
        with suppress(InputError):  # data that cannot be read says nothing about old records
            if manifest := source.manifest():
                hashes[name] = manifest.data_hash
    stale = {
        record.run_id: (record, why) for record, why in stale_records(study, shelf.live, hashes)
    }
    hash_of = cache(sha256_of)
    for (name, target, _), records in matching_records(study, shelf.live, None).items():
        weights = study.workloads[name].on(target).weights
        for record in records if weights and is_local(weights) and Path(weights).is_file() else ():
            if not hash_of(Path(str(weights))).startswith(str(record.hashes.weights)):
                stale[record.run_id] = record, "the weights file"
    return list(stale.values())


def caveats(study: Study, shelf: Shelf, stale: list[tuple[Record, str]]) -> list[str]:
    """What a reader of the tables should know about the records behind them."""
    sentences = []
    for changed, count in Counter(changed for _, changed in stale).items():
        cells = [f"{r.workload} on {r.target}" for r, what in stale if what == changed]
        sentences.append(
            f"{STALE}: {changed} has changed since {counted(count, 'record')} of "
            f"{listed(cells, MOST_NAMED)}. The tables still use them."
        )
    if shelf.damaged:
        paths = listed(map(shown, shelf.damaged), MOST_NAMED)
        sentences.append(
            f"Damaged or edited, and not counted: {paths}. Restore from a copy if you have one; "
            "after an edit of your own, remove the record's 'checksum'."
        )
    for name, path in published.missing_sources(study).items():
        sentences.append(
            f"Left out: the published results '{name}', since {path.name} is not here."
        )
    return sentences


def report_digest(study: Study, shelf: Shelf, notes: list[str]) -> str:
    """Of content, because time stamps lie: `rsync -a` brings new records with old ones."""
    code = [
        *(path for part in REPORT_CODE for path in (PACKAGE / part).rglob("*.py")),
        *PACKAGE.glob("publish/*.html"),
        *(PROJECT / "notebooks").glob("*.ipynb"),
        *graphcore.FOLDER.glob("*.csv"),
        *(study.results / "datasets").glob("*.json"),
    ]
    settings = study.model_dump_json(exclude={"measure", "data_dir", "probes"})
    records = [record.model_dump_json() for record in shelf.live]
    return digest([settings, records, notes, source_digest(code), published.signature(study)])
