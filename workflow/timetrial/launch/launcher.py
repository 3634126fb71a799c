"""Do one run: get its data ready, start it in fresh processes, and record what it measured."""

import math
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import psutil

from timetrial.common.errors import InputError
from timetrial.common.files import HASH_LENGTH, discard, sha256_of
from timetrial.data.fetch.models import files_hash
from timetrial.data.store.decoded import DECODED
from timetrial.data.store.decoding import write_decoded
from timetrial.data.store.manifest import read_manifest
from timetrial.launch.channel import (
    COMPILER_FAILED,
    RESERVED_BYTES,
    Channel,
    InterruptedRunError,
    Progress,
)
from timetrial.launch.command import Node, measure_program
from timetrial.launch.config import RunConfig
from timetrial.launch.logs import shorten
from timetrial.launch.recording import DRAFT, CrashError, Draft, reserve_file
from timetrial.launch.resolve import run_config
from timetrial.launch.scripts.run import ScriptRun
from timetrial.launch.supervisor import Ending, supervise, watchdog
from timetrial.records.parts import DatasetFacts, Hashes
from timetrial.records.protocol import CODE
from timetrial.records.store import require_writable
from timetrial.study.command import Command
from timetrial.study.spec import Spec

STAGE_VARIABLE = "TIMETRIAL_STAGE_DIR"


@dataclass(frozen=True)
class Launcher:
    spec: Spec
    log: IO[str]
    on_progress: Callable[[Progress], None] = lambda _: None
    node: Node | None = None  # for a run that is started by hand on each node
    locked: bool = True  # False if other runs could not be locked out

    def launch(self) -> Path | None:
        """Return the new record's path; or None on a further node, since node 0 has the record."""
        with ExitStack() as stack:
            _reserve_space(self.spec, stack)
            if isinstance(self.spec.workload, Command):
                return self._time_script(self.spec.workload)
            return self._train(stack)

    def _time_script(self, command: Command) -> Path | None:
        if self.node:
            raise InputError("--rendezvous: on several nodes, a command needs Slurm.")
        with self._recording(Hashes("", CODE), None) as (channel, draft):
            ScriptRun(self.spec, command, channel, self.log, self.on_progress).run()
            return draft.save(channel)

    def _train(self, stack: ExitStack) -> Path | None:
        spec = self.spec
        if not spec.store or not (manifest := read_manifest(spec.store)):
            raise CrashError(f"the prepared data in {spec.store} is gone. Run the study again.")
        config = _staged(run_config(spec), spec, stack)
        weights = sha256_of(config.model.weights)[:HASH_LENGTH] if config.model.weights else None
        if auto := config.model.auto:
            weights = files_hash(auto.folder, auto.pretrained)
        hashes = Hashes(manifest.data_hash, CODE, None, weights)
        earlier = sorted(path.name for path in spec.folder.glob(spec.record_path("*").name))
        free = psutil.virtual_memory().available
        config = replace(config, hashes=hashes, earlier_records=earlier, free_host_bytes=free)
        try:
            return self._attempt(config, manifest.facts)
        except CrashError as error:
            # Nodes that were started by hand could not agree on a second attempt.
            if not str(error).startswith(COMPILER_FAILED) or spec.software.compile or self.node:
                raise
        retry = "torch.compile fails on this model, so the run starts again without it."
        print(retry, file=self.log, flush=True)
        return self._attempt(replace(config, may_compile=False), manifest.facts)

    def _attempt(self, config: RunConfig, facts: DatasetFacts) -> Path | None:
        is_further_node = bool(self.node and self.node.rank)
        with self._recording(config.hashes, facts) as (channel, draft):

            def poll() -> Progress:
                shorten(self.log)
                if (progress := channel.progress()).state != "finishing":
                    self.on_progress(progress)
                    return progress
                with suppress(CrashError):  # save at once, in case the processes hang as they leave
                    draft.save(channel)
                return progress

            program = measure_program(self.spec, self.node, channel.folder)
            minutes = (
                math.inf if is_further_node else self.spec.stall_minutes
            )  # it sees no progress
            channel.send_config(replace(config, launched=time.time()))  # start-up begins here
            ending = supervise(program, channel, self.log, poll, minutes)
            shorten(self.log)
            if path := draft.save(channel):
                return path
            if ending.signalled or channel.was_interrupted():
                raise InterruptedRunError(
                    channel.error() if channel.was_interrupted() else "stopped"
                )
            if is_further_node and ending.code == 0:
                return None
            raise CrashError(_why(ending, channel))

    @contextmanager
    def _recording(
        self, hashes: Hashes, facts: DatasetFacts | None
    ) -> Iterator[tuple[Channel, Draft]]:
        """A channel and a draft record, from which the watchdog can finish the run's record."""
        spec = self.spec
        shared = spec.checkpoint.parent.absolute() if spec.target.nodes > 1 else None
        with tempfile.TemporaryDirectory(
            "", "timetrial-", shared, ignore_cleanup_errors=True
        ) as folder:
            channel = Channel(Path(folder))
            draft = Draft.of(spec, hashes, facts, uuid.uuid4().hex[:HASH_LENGTH], self.locked)
            (channel.folder / DRAFT).write_text(draft.model_dump_json(), encoding="utf-8")
            with watchdog(channel.folder):
                yield channel, draft


def _reserve_space(spec: Spec, stack: ExitStack) -> None:
    require_writable(spec.folder)
    try:
        spec.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        stack.callback(discard, reserve := reserve_file(spec.checkpoint))
        reserve.write_bytes(os.urandom(RESERVED_BYTES))  # zeros might be compressed away
    except OSError as error:
        raise CrashError(
            f"its record could not be saved in {spec.runs_dir.parent} ({error.strerror}), so it "
            "was not started. Make room there."
        ) from None


def _staged(config: RunConfig, spec: Spec, stack: ExitStack) -> RunConfig:
    """Decode the data if need be, and copy it to the node's own disk. Neither is on a clock."""
    if decoded := config.decoded:
        write_decoded(decoded)
    stage = os.environ.get(STAGE_VARIABLE)
    if not stage or not spec.store or spec.target.nodes > 1:
        return config
    unread = ["train.blobs"] if decoded and config.mode != "largest_batch" else []
    try:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=stage))) / "store"
        shutil.copytree(spec.store, copy, ignore=shutil.ignore_patterns(DECODED, *unread))
        if decoded:
            shutil.copytree(decoded.folder, (decoded := replace(decoded, store=copy)).folder)
        return replace(config, store=copy, decoded=decoded)
    except OSError as error:
        raise CrashError(
            f"the prepared data could not be copied to {stage} ({error}). "
            f"Make room there, or unset {STAGE_VARIABLE}."
        ) from None


def _why(ending: Ending, channel: Channel) -> str:
    if ending.stalled:
        return (
            f"it made no progress while {channel.progress().state}, and was ended. If that needs "
            "longer, raise 'stall_minutes'."
        )
    return channel.error() or str(ending)
