"""Do one run: start it in fresh processes, and record what it measured."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from timetrial.common.errors import InputError
from timetrial.common.files import HASH_LENGTH, discard, sha256_of
from timetrial.data.fetch.models import files_hash
from timetrial.data.store.decoded import DECODED
from timetrial.data.store.manifest import read_manifest
from timetrial.launch.channel import (
    CAPTURE_FAILED,
    COMPILER_FAILED,
    RESERVED_BYTES,
    Channel,
    InterruptedRunError,
    Progress,
    StoppedWhenDoneError,
    remove_channel,
)
from timetrial.launch.command import Node, measure_program
from timetrial.launch.compile_cache import keep_compiled, restore_compiled
from timetrial.launch.config import RunConfig
from timetrial.launch.environment import secrets_of
from timetrial.launch.recording import CrashError, Draft, reserve_file
from timetrial.launch.resolve import run_config
from timetrial.launch.scripts.output import Output
from timetrial.launch.scripts.run import KeptFileError, ScriptRun
from timetrial.launch.supervisor import Ending, shorten_log, supervise, watchdog
from timetrial.records.parts import DatasetFacts, Hashes
from timetrial.records.protocol import CODE
from timetrial.records.store import require_writable
from timetrial.study.command import Command, without_folders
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

    def _time_script(self, command: Command, why_not_thinned: str | None = None) -> Path | None:
        """If thinning or the files kept from earlier runs may have made it fail, try without."""
        if self.node:
            raise InputError("--rendezvous: on several nodes, a command needs Slurm.")
        with self._recording(Hashes(data="", code=CODE), facts=None) as (channel, draft):
            run = ScriptRun(
                self.spec, command, channel, self.log, self.on_progress, why_not_thinned
            )
            try:
                run.run()
            except KeyboardInterrupt:
                draft.save(channel)  # if its timed steps were over
                raise
            except CrashError as error:
                if run.was_thinned and not isinstance(error, KeptFileError):
                    without = "thinning its epoch"
                    why_not_thinned = without_folders(str(error).splitlines()[0])
                elif run.workspace.downloads.has_restored:
                    without = "the files kept from earlier runs"
                    run.workspace.downloads.give_up()
                else:
                    raise
                print(f"It starts again without {without}: {error}", file=self.log, flush=True)
            else:
                path = draft.save(channel)
                if path and run.was_signalled:
                    raise StoppedWhenDoneError(path)
                return path
        return self._time_script(command, why_not_thinned)

    def _train(self, stack: ExitStack) -> Path | None:
        spec = self.spec
        manifest = read_manifest(spec.store) if spec.store else None
        config = run_config(spec)
        if not manifest or (config.decoded and not config.decoded.is_written()):
            raise CrashError(f"the prepared data in {spec.store} is gone. Run the study again.")
        earlier = spec.folder.glob(spec.record_path("*").name)
        config = replace(
            _staged(config, spec, stack),
            hashes=Hashes(data=manifest.data_hash, code=CODE, weights=_weights_hash(config)),
            earlier_records=sorted(path.name for path in earlier),
            free_host_bytes=psutil.virtual_memory().available,
        )
        while True:
            try:
                return self._attempt(config, manifest.facts)
            except CrashError as error:
                # Nodes that were started by hand could not agree on a second attempt.
                may_go_uncompiled = config.may_compile and not (spec.software.compile or self.node)
                if str(error).startswith(COMPILER_FAILED) and may_go_uncompiled:
                    retry = "torch.compile fails on this model, so the run starts again without it."
                    config = replace(config, may_compile=False)
                elif str(error) == CAPTURE_FAILED and config.may_capture:
                    retry = "The step cannot be a CUDA graph, so the run starts again without one."
                    config = replace(config, may_capture=False)
                else:
                    raise
            print(retry, file=self.log, flush=True)

    def _attempt(self, config: RunConfig, facts: DatasetFacts) -> Path | None:
        is_further_node = bool(self.node and self.node.rank)
        # Only node 0 is told of the progress.
        stall_minutes = math.inf if is_further_node else self.spec.stall_minutes
        with self._recording(config.hashes, facts) as (channel, draft):
            program = measure_program(self.spec, self.node, channel.folder)
            poll = partial(self._poll, channel, draft)
            secrets = secrets_of(self.spec, program.variables)
            output = Output(self.log, None, secrets=secrets)
            with output.reading() if secrets else nullcontext(self.log) as log:
                channel.send_config(replace(config, launched=time.time()))  # start-up begins here
                ending = supervise(program, channel, log, poll, stall_minutes)
            shorten_log(self.log)
            if path := draft.save(channel):
                if ending.signalled:
                    raise StoppedWhenDoneError(path)
                return path
            if channel.was_interrupted():
                raise InterruptedRunError(channel.error())
            if ending.signalled:
                raise InterruptedRunError("stopped")
            if is_further_node and ending.code == 0:
                return None
            raise CrashError(output.redactor.hide(_why(ending, channel)))

    def _poll(self, channel: Channel, draft: Draft) -> Progress:
        """Show the progress. Save a finished run at once, in case its processes then hang."""
        shorten_log(self.log)
        progress = channel.progress()
        if progress.state == "finishing":
            with suppress(CrashError):  # the save after they have left reports it
                draft.save(channel)
        else:
            self.on_progress(progress)
        return progress

    @contextmanager
    def _recording(
        self, hashes: Hashes, facts: DatasetFacts | None
    ) -> Iterator[tuple[Channel, Draft]]:
        """A channel and a draft record, from which the watchdog can finish the run's record."""
        spec = self.spec
        # All nodes must reach the channel, and only the results are on a disk that they share.
        place = spec.checkpoint.parent.absolute() if spec.target.nodes > 1 else None
        folder = Path(tempfile.mkdtemp(prefix="timetrial-", dir=place)).resolve()
        try:
            channel = Channel(folder)
            draft = Draft.of(spec, hashes, facts, self.locked)
            draft.write(folder)
            restore_compiled(spec, folder)
            with watchdog(folder):
                yield channel, draft
            if draft.path.exists():
                keep_compiled(spec, folder, draft.path)
        finally:
            remove_channel(folder)


def _reserve_space(spec: Spec, stack: ExitStack) -> None:
    """Take the disk space for the record now, so that a disk that fills up cannot cost the run."""
    require_writable(spec.folder)
    reserve = reserve_file(spec.checkpoint)
    stack.callback(discard, reserve)
    try:
        reserve.parent.mkdir(parents=True, exist_ok=True)
        reserve.write_bytes(os.urandom(RESERVED_BYTES))  # zeros might be compressed away
    except OSError as error:
        raise CrashError(
            f"its record could not be saved in {spec.runs_dir.parent} ({error.strerror}), so it "
            "was not started. Make room there."
        ) from None


def _weights_hash(config: RunConfig) -> str | None:
    """A hash of the pretrained weights, or of all that a Hugging Face model is built from."""
    model = config.model
    if model.auto:
        return files_hash(model.auto.folder, model.auto.pretrained)
    return sha256_of(model.weights)[:HASH_LENGTH] if model.weights else None


def _staged(config: RunConfig, spec: Spec, stack: ExitStack) -> RunConfig:
    """Copy the data to the node's own disk, if a cluster's profile names one. It is not timed."""
    stage = os.environ.get(STAGE_VARIABLE)
    if not stage or not spec.store or spec.target.nodes > 1:
        return config
    left_out = [DECODED]  # of those, only this run's size is copied
    if config.decoded and config.mode != "largest_batch":
        left_out.append("train.blobs")  # the encoded images, which such a run never reads
    try:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=stage))
        store = Path(folder, "store")
        shutil.copytree(spec.store, store, ignore=shutil.ignore_patterns(*left_out))
        decoded = None
        if config.decoded:
            decoded = replace(config.decoded, store=store)
            shutil.copytree(config.decoded.folder, decoded.folder)
        return replace(config, store=store, decoded=decoded)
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
