"""One process of one run, from its assignment to the record."""

import shutil
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain

from timetrial.data.download import weights_path
from timetrial.data.store import Manifest, read_manifest
from timetrial.measure import provenance
from timetrial.measure.capacity import find_largest_batch
from timetrial.measure.handover import Assignment, Handover
from timetrial.measure.probes import probe
from timetrial.measure.run import Run
from timetrial.measure.team import Team, assemble, is_out_of_memory
from timetrial.study.errors import InputError
from timetrial.study.files import HASH_LENGTH, discard, sha256_of
from timetrial.study.record import PROTOCOL, Clocks, Hashes, Losses, Quality, Record
from timetrial.study.settings import MEASUREMENT
from timetrial.study.shelf import write_record
from timetrial.study.spec import Spec
from timetrial.tasks import load_task

BUSY_GPU = "another program is using the GPU. End it (`nvidia-smi` lists it), or use another GPU."


def work(handover: Handover) -> None:
    run = new_run(handover)
    spec, team = run.spec, run.team
    if spec.trial and run.record.hardware.gpu_busy:
        raise InputError(BUSY_GPU)
    try:
        if spec.purpose.largest_batch:
            find_largest_batch(run)
        else:
            run.measure()
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            if run.record.hardware.gpu_busy:
                raise InputError(BUSY_GPU) from None  # it might fit on a free one
            traceback.print_exc()
            with suppress(FileExistsError):  # several ranks can run out at once
                _save(run, handover)
        raise  # the other ranks may be waiting for this one; torchrun ends them once it fails
    if spec.probes and run.record.status == "ok" and spec.purpose == MEASUREMENT and not spec.trial:
        _probe(run, handover)
    if team.rank == 0:
        if spec.trial and run.record.status == "ok":
            _require_room_for_checkpoints(spec)
        _save(run, handover)
    team.meet()  # a rank that failed while leaving would get rank 0 killed before it has saved
    team.disband()


def new_run(handover: Handover) -> Run:
    assignment = handover.assignment()
    spec = assignment.spec
    team = assemble(spec.target_name, spec.target)
    manifest = read_manifest(spec.store) if spec.store else None
    if manifest is None:
        raise InputError(f"the prepared data in {spec.store} is gone. Run the study again.")
    report = handover.report if team.rank == 0 else lambda *_: None
    record = _draft(assignment, team, manifest)
    return Run(spec, team, manifest, record, assignment.launched, report, assignment.may_compile)


def _draft(assignment: Assignment, team: Team, manifest: Manifest) -> Record:
    spec, workload = assignment.spec, assignment.spec.workload
    weights = weights_path(workload.weights, spec.data_dir) if workload.weights else None
    return Record(
        protocol=PROTOCOL,
        run_id=assignment.run_id,
        fingerprint=spec.fingerprint,
        workload=spec.workload_name,
        target=spec.target_name,
        recipe=spec.recipe,
        repeat=spec.repeat,
        purpose=spec.purpose,
        checkpoints=0,
        reached=False if spec.seeks_quality else None,
        status="oom",  # the only way for it to be saved unfinished
        started=datetime.fromtimestamp(assignment.launched, UTC),
        clocks=Clocks(),
        quality=Quality(metric=load_task(workload.task).METRIC),
        settings=spec.all_settings(),
        effective={},
        dataset=manifest.facts,
        hardware=provenance.hardware(team),
        libraries={},
        hashes=Hashes(
            data=manifest.data_hash,
            code=f"protocol-{PROTOCOL}",
            weights=sha256_of(weights)[:HASH_LENGTH] if weights else None,
        ),
        losses=Losses(),
    )


def _probe(run: Run, handover: Handover) -> None:
    """Should a probe fail or kill this process, the launcher saves the record as it stands."""

    discard(run.spec.reserve)  # the temporary folder may be on that disk too
    run.report("probing")
    for _ in chain([None], probe(run)):
        if run.team.rank == 0:
            handover.keep(_finished(run))
        if any(run.team.gather(run.pauses.signalled)):
            return


def _save(run: Run, handover: Handover) -> None:
    discard(run.spec.reserve)
    handover.keep(record := _finished(run))
    write_record(record, run.spec.record_path(run.record.run_id))
    discard(run.spec.checkpoint)


def _finished(run: Run) -> Record:
    record = run.record
    record.clocks = Clocks(**{name: round(value, 6) for name, value in run.seconds.items()})
    if record.status != "ok" or record.quality.error:
        record.clocks.total = None  # the whole job was not done
    record.libraries = provenance.libraries(run.team.device)
    return record


def _require_room_for_checkpoints(spec: Spec) -> None:
    """A new checkpoint is written beside the old one."""
    path = spec.checkpoint
    if not path.exists() or shutil.disk_usage(path).free < path.stat().st_size:
        raise InputError(
            f"there is no room for checkpoints in {path.parent}. Free some disk space."
        )
