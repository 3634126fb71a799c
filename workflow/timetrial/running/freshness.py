"""Is the report up to date, and are the records?"""

import shlex
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from timetrial.analysis.external import graphcore, published
from timetrial.common.errors import InputError
from timetrial.common.files import PACKAGE, digest, remembered_sha256, sha256_of, shown, text_digest
from timetrial.common.messages import counted, listed
from timetrial.data.fetch.models import files_hash
from timetrial.data.source import Source
from timetrial.records.format import Record
from timetrial.records.hardware import mixed_targets
from timetrial.records.matching import all_matching, edited_imports, moved_revisions
from timetrial.records.staleness import stale_records
from timetrial.records.store import StoredRecords
from timetrial.running.work import Outcome
from timetrial.study.settings import Study
from timetrial.study.user_files import is_folder

MOST_NAMED = 6
REPORT_CODE = ("common", "study", "records", "planning", "traces", "analysis", "publish")


def outcome_of(study: Study, stored: StoredRecords, sources: Mapping[str, Source]) -> Outcome:
    stale = find_stale(study, stored, sources)
    notes = caveats(study, stored, stale)
    report = _report_digest(study, stored, notes)
    return Outcome(digest=report, caveats=notes, has_stale_records=bool(stale))


def find_stale(
    study: Study, stored: StoredRecords, sources: Mapping[str, Source]
) -> list[tuple[Record, str]]:
    hashes = {}
    for name, source in sources.items():
        with suppress(InputError):  # data that cannot be read says nothing about old records
            if manifest := source.manifest():
                hashes[name] = manifest.data_hash
    return stale_records(study, stored.live, hashes, _model_hashes(study, stored))


def _model_hashes(study: Study, stored: StoredRecords) -> dict[tuple[str, bool], str]:
    """Today's hash of each measured model's folder that is here, with or without its weights."""
    hashes = {}
    measured = {record.workload for record in stored.live}
    for name in measured & study.built_in.keys():
        for entry in study.built_in[name].entries:
            if entry.auto_model and is_folder(entry.model):
                with suppress(OSError):
                    today = files_hash(Path(entry.model), entry.pretrained, remembered_sha256)
                    hashes[entry.model, entry.pretrained] = today
    return hashes


def caveats(study: Study, stored: StoredRecords, stale: list[tuple[Record, str]]) -> list[str]:
    """What a reader of the tables should know about the records behind them."""
    sentences = []
    for changed, count in Counter(changed for _, changed in stale).items():
        cells = [f"{r.workload} on {r.target}" for r, what in stale if what == changed]
        sentences.append(
            f"Stale: {changed} has changed since {counted(count, 'record')} of "
            f"{listed(cells, MOST_NAMED)}. The tables still use them."
        )
    for target, kinds in mixed_targets(all_matching(study, stored.live)).items():
        found = " and ".join(f"{counted(count, 'record')} from {k}" for k, count in kinds.items())
        retire = shlex.join(["timetrial", "redo", target, "--on", kinds.most_common()[-1][0]])
        sentences.append(
            f"Mixed hardware: '{target}' has {found}, so some ratios may not be comparable. Retire "
            f"one machine's records, as with `{retire}` and this study's --configfile. Then give "
            "each machine a target of its own, with 'expect'."
        )
    if edited := edited_imports(study, stored.live):
        cells = [" on ".join(cell) for cell in edited]
        files = chain(*edited.values())
        sentences.append(
            f"The records of {listed(cells, MOST_NAMED)} do not count, since they used files that "
            f"have changed: {listed(files, MOST_NAMED)}. Undo that edit, or measure again."
        )
    for name, commit in moved_revisions(study, stored.live).items():
        sentences.append(
            f"The records of {study.label(name)} do not count, since they are of commit "
            f"{commit[:10]}, and its revision has moved. Measure again, or put the branch back."
        )
    if stored.damaged:
        paths = listed(map(shown, stored.damaged), MOST_NAMED)
        sentences.append(
            f"Damaged or edited, and not counted: {paths}. Restore from a copy if you have one; "
            "after an edit of your own, remove the record's 'checksum'."
        )
    for name, path in published.missing_sources(study).items():
        sentences.append(
            f"Left out: the published results '{name}', since {path.name} is not here."
        )
    return sentences


def _report_digest(study: Study, stored: StoredRecords, notes: list[str]) -> str:
    """Of content, because time stamps lie: `rsync -a` brings new records with old ones."""
    code = [
        *(path for part in REPORT_CODE for path in (PACKAGE / part).rglob("*.py")),
        *PACKAGE.glob("publish/*.html"),
        PACKAGE / "figures.py",
        *graphcore.FOLDER.glob("*.csv"),
        *(study.results / "datasets").glob("*.json"),
    ]
    settings = study.model_dump_json(exclude={"measure", "data_dir", "probes", "notebooks"})
    if study.show.style_file:
        settings += sha256_of(study.show.style_file)
    records = [record.model_dump_json() for record in stored.live]
    records += [record.run_id for record in all_matching(study, stored.live)]  # an edit moves these
    return digest([settings, records, notes, text_digest(code), published.signature(study)])
