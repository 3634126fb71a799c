"""Start one run in fresh processes, and watch it. This process never imports torch."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from timetrial.data.decoded import DECODED
from timetrial.measure.decoding import decoded_for
from timetrial.measure.handover import (
    COMPILER_FAILED,
    Assignment,
    Handover,
    InterruptedRunError,
    Progress,
)
from timetrial.measure.torchrun import Node, environment, python_command
from timetrial.study.files import HASH_LENGTH
from timetrial.study.shelf import write_record
from timetrial.study.spec import Spec

WATCH_SECONDS = 0.5
STAGE_VARIABLE = "TIMETRIAL_STAGE_DIR"
COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class CrashError(Exception):
    """The run left no record."""


def launch(
    spec: Spec, log: IO[str], on_progress: Callable[[Progress], None], node: Node | None = None
) -> Path | None:
    """The path of the new record, which counts even if a process failed after it was written.

    None on the further nodes of a run started by hand: node 0 has the record.
    """
    python = python_command(spec, node)
    with ExitStack() as stack:
        attempt = partial(_attempt, _staged(spec, stack), python, log, on_progress, node)
        try:
            return attempt(may_compile=True)
        except CrashError as error:
            # Nodes started by hand could not agree on a second try.
            if not str(error).startswith(COMPILER_FAILED) or spec.software.compile or node:
                raise
        print("torch.compile fails on this model, so the run starts again without it.", file=log)
        log.flush()
        return attempt(may_compile=False)


def _attempt(
    spec: Spec,
    python: list[str],
    log: IO[str],
    on_progress: Callable[[Progress], None],
    node: Node | None,
    *,
    may_compile: bool,
) -> Path | None:
    run_id = uuid.uuid4().hex[:HASH_LENGTH]
    with ExitStack() as stack:
        folder = _handover_folder(spec, stack)
        handover = Handover(folder)
        handover.assign(
            Assignment(spec=spec, run_id=run_id, launched=time.time(), may_compile=may_compile)
        )
        command = [*python, "-m", "timetrial.measure", str(folder)]
        # With a shared cache, only the first repeat would pay for compiling.
        variables = environment(spec) | dict.fromkeys(COMPILER_CACHES, str(folder / "compiled"))
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        with process, _passing_on_signals(process, via_srun=python[0] == "srun") as received:
            while process.poll() is None:
                on_progress(handover.progress())
                time.sleep(WATCH_SECONDS)  # `wait(timeout)` would wake twenty times a second
        if not spec.record_path(run_id).exists() and (record := handover.kept()):
            write_record(record, spec.record_path(run_id))
            spec.checkpoint.unlink(missing_ok=True)
        if spec.record_path(run_id).exists():
            return spec.record_path(run_id)
        if received or handover.was_interrupted():
            raise InterruptedRunError(handover.error() if handover.was_interrupted() else "stopped")
        if node and node.rank > 0 and process.returncode == 0:
            return None
        raise CrashError(handover.error() or _ending(process.returncode))


def _staged(spec: Spec, stack: ExitStack) -> Spec:
    """Before any clock starts: decode if need be, and copy the store to the node's own disk."""
    if decoded := decoded_for(spec.workload, spec.software, spec.store):
        decoded.write()
    stage = os.environ.get(STAGE_VARIABLE)
    if not stage or not spec.store or spec.target.nodes > 1:
        return spec
    try:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=stage))) / "store"
        unread = [DECODED, "train.blobs"] if decoded else [DECODED]
        shutil.copytree(spec.store, copy, ignore=shutil.ignore_patterns(*unread))
        if decoded:
            shutil.copytree(decoded.folder, replace(decoded, store=copy).folder)
        return spec.model_copy(update={"store": copy})
    except OSError as error:
        raise CrashError(
            f"the prepared data could not be copied to {stage} ({error}). "
            f"Make room there, or unset {STAGE_VARIABLE}."
        ) from None


def _handover_folder(spec: Spec, stack: ExitStack) -> Path:
    shared = None
    if spec.target.nodes > 1:  # every node must see it
        shared = spec.checkpoint.parent.absolute()
        shared.mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(
        prefix="timetrial-", dir=shared, ignore_cleanup_errors=True
    )
    return Path(stack.enter_context(folder))


@contextmanager
def _passing_on_signals(process: subprocess.Popen[bytes], via_srun: bool) -> Iterator[list[int]]:
    """A stop signal asks the run to save itself, and this process waits for that."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not received and not via_srun:  # Slurm signals the ranks itself; srun would kill them
            process.terminate()
        received.append(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        process.terminate()  # does nothing unless the watching itself failed
        for number, handler in before.items():
            signal.signal(number, handler)


def _ending(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, which often means that the host ran out of memory"
    return (
        f"it ended on {signal.Signals(-code).name}" if code < 0 else f"it exited with code {code}"
    )
