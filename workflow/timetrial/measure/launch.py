"""Start one run in fresh processes, and watch it. This process never imports torch."""

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from timetrial.data.decoded import DECODED
from timetrial.measure.decoding import decoded_for
from timetrial.measure.handover import (
    COMPILER_FAILED,
    PHASES,
    Assignment,
    Handover,
    InterruptedRunError,
    Progress,
)
from timetrial.measure.strays import LIFELINE, PROGRAM, SECONDS_TO_DIE, kill_processes_of
from timetrial.measure.torchrun import Node, environment, python_command
from timetrial.study.files import HASH_LENGTH, discard, exclusively
from timetrial.study.record import Record
from timetrial.study.shelf import record_text, write_record
from timetrial.study.spec import Spec

WATCH_SECONDS = 0.5
MINUTES_TO_START = 10  # imports from a cold network disk can take that long
RESERVED_BYTES = 2**19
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
        _reserve_room(spec, stack)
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
        stack.enter_context(exclusively(folder / LIFELINE))
        handover = Handover(folder)
        handover.assign(
            Assignment(spec=spec, run_id=run_id, launched=time.time(), may_compile=may_compile)
        )
        command = [*python, "-m", PROGRAM, str(folder)]
        # With a shared cache, only the first repeat would pay for compiling.
        variables = environment(spec) | dict.fromkeys(COMPILER_CACHES, str(folder / "compiled"))
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        with process, _passing_on_signals(process, via_srun=python[0] == "srun") as received:
            # Only node 0 sees the progress.
            minutes = math.inf if node and node.rank else spec.stall_minutes
            stalled = _watch(process, handover, on_progress, minutes)
            if stalled and python[0] == "srun":
                process.terminate()  # it takes the other nodes' processes with it
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_DIE)
            if stalled or spec.target.nodes == 1:
                kill_processes_of(folder)
        if not spec.record_path(run_id).exists() and (record := handover.kept()):
            _save(record, spec)
        if spec.record_path(run_id).exists():
            return spec.record_path(run_id)
        if received or handover.was_interrupted():
            raise InterruptedRunError(handover.error() if handover.was_interrupted() else "stopped")
        if stalled:
            raise CrashError(
                f"it made no progress while {handover.progress().phase}, and was ended. If that "
                "needs longer, raise 'stall_minutes'."
            )
        if node and node.rank > 0 and process.returncode == 0:
            return None
        raise CrashError(handover.error() or _ending(process.returncode))


def _watch(
    process: subprocess.Popen[bytes],
    handover: Handover,
    on_progress: Callable[[Progress], None],
    stall_minutes: float,
) -> bool:
    """Until the run ends, or stalls. Looks are counted, so a suspended job does not stall."""
    last, unchanged = None, 0
    while process.poll() is None:
        on_progress(progress := handover.progress())
        last, unchanged = progress, unchanged + 1 if progress == last else 0
        least = MINUTES_TO_START if progress.phase == PHASES[0] else 0
        if unchanged * WATCH_SECONDS > max(stall_minutes, least) * 60:
            return True
        time.sleep(WATCH_SECONDS)  # `wait(timeout)` would wake twenty times a second
    return False


def _reserve_room(spec: Spec, stack: ExitStack) -> None:
    try:
        spec.reserve.parent.mkdir(parents=True, exist_ok=True)
        stack.callback(discard, spec.reserve)
        spec.reserve.write_bytes(os.urandom(RESERVED_BYTES))  # zeros might be compressed away
    except OSError as error:
        raise CrashError(
            f"its record could not be saved in {spec.runs_dir.parent} ({error.strerror}), so it "
            "was not started. Make room there."
        ) from None


def _save(record: Record, spec: Spec) -> None:
    """A full or read-only disk must not cost the measurement."""
    path = spec.record_path(record.run_id)
    try:
        write_record(record, path)
        discard(spec.checkpoint)
    except OSError as error:
        rescued = Path(tempfile.gettempdir()) / path.name
        try:
            write_record(record, rescued)
            fix = f"Make room, and move {rescued} to {path.parent}."
        except OSError:
            print(record_text(record), file=sys.stderr)
            fix = f"Make room, and save the text above as {path}."
        raise CrashError(f"its record could not be saved ({error.strerror}). {fix}") from None


def _staged(spec: Spec, stack: ExitStack) -> Spec:
    """Before any clock starts: decode if need be, and copy the store to the node's own disk."""
    if decoded := decoded_for(spec.workload, spec.software, spec.store):
        decoded.write()
    stage = os.environ.get(STAGE_VARIABLE)
    if not stage or not spec.store or spec.target.nodes > 1:
        return spec
    try:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=stage))) / "store"
        unread = (
            [DECODED, "train.blobs"] if decoded and not spec.purpose.largest_batch else [DECODED]
        )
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
