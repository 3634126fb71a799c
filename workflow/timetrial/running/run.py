"""Do one run: wait for its locks, launch it, and say how it went."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO

from timetrial.common.errors import InputError
from timetrial.common.locks import exclusively
from timetrial.common.messages import say
from timetrial.launch.channel import InterruptedRunError, StoppedWhenDoneError
from timetrial.launch.command import Node
from timetrial.launch.launcher import Launcher
from timetrial.launch.recording import CrashError
from timetrial.planning.memory import why_not_tried
from timetrial.records.crash import Crash, write_crash
from timetrial.records.matching import matching_records
from timetrial.records.store import read_record, read_records
from timetrial.running.console import RunDisplay, run_result
from timetrial.running.locks import this_hardware
from timetrial.running.time_left import note_seconds, seconds_so_far, time_left
from timetrial.running.work import Work
from timetrial.study.spec import Cell, Spec

Describe = Callable[[Work, int], tuple[str, Path]]  # a run's title and its log, from its number


def run_one(
    spec: Spec,
    title: str,
    log: Path | IO[str],
    *,
    node: Node | None = None,
    has_a_scheduler: bool = False,
    why_skipped: Callable[[], str | None] = lambda: None,
) -> Path | None:
    """Returns the path of the record, unless the run was skipped or another node has it.

    `why_skipped` is asked once the locks are held. A failed run raises CrashError or InputError,
    and a stopped one InterruptedRunError.
    """
    display = RunDisplay(title)
    try:
        with _locks(spec, node, has_a_scheduler) as locked:
            if reason := why_skipped():
                display.finish(reason)
                return None
            with _opened(log) as output:
                path = Launcher(spec, output, display.update, node, locked).launch()
    except StoppedWhenDoneError as stop:
        display.finish(run_result(read_record(stop.record), spec.trial))
        raise
    except InterruptedRunError as stop:
        again = "starts again" if spec.store is None else "goes on from its last checkpoint"
        display.finish(f"{stop}; the next try {again}")
        raise
    except (CrashError, InputError):
        display.finish("crashed")
        raise
    if path:
        display.finish(run_result(read_record(path), spec.trial))
    else:
        display.finish("done; node 0 has the record")
    return path


def run_planned(work: Work, number: int, title: str, log: Path) -> Crash | None:
    """Do the run with that number. A crash is returned, so that the others can go on."""
    spec = work.runs[number - 1]
    crash = None
    start = time.monotonic()
    try:
        run_one(
            spec,
            title,
            log,
            has_a_scheduler=bool(work.scheduler),
            why_skipped=lambda: _is_recorded(spec) or _is_too_large(work, spec),
        )
    except (CrashError, InputError) as error:
        crash = Crash(run=spec.label, reason=str(error), log=str(log))
    with suppress(OSError):  # the disk may be full
        if not crash:
            note_seconds(work, spec, time.monotonic() - start)
        if not spec.trial:
            write_crash(last_crash(work.folder.parent, spec.cell, spec.fingerprint), crash)
    return crash


def in_a_study(work: Work, number: int) -> tuple[str, Path]:
    """The title and the log of a run."""
    spec = work.runs[number - 1]
    title = f"{'Trial' if spec.trial else 'Run'} {number} of {len(work.runs)}: {spec.label}"
    seconds = work.seconds | seconds_so_far(work)
    if not work.scheduler and (left := time_left(work.runs[number - 1 :], seconds)):
        title += f" ({left})"
    logs = Path("logs", work.study.name, "train", work.folder.name)
    return title, logs / f"{work.run_name(number)}.log"


def last_crash(state: Path, cell: Cell, fingerprint: str) -> Path:
    """The file that tells `timetrial status` how a cell's last run failed. It is empty if not."""
    return state.joinpath("crashes", *cell, f"{fingerprint}.json")


@contextmanager
def _locks(spec: Spec, node: Node | None, has_a_scheduler: bool) -> Iterator[bool]:
    """Lock the run, and the hardware. Yields False if other studies could not be locked out."""
    rank = node.rank if node else 0
    # A job of a controller that has died may still be on this run, and on its checkpoint.
    file = spec.checkpoint.with_suffix(f".{rank}.lock" if rank else ".lock")
    # A further node may share node 0's machine, and would then wait for it for ever.
    hardware = nullcontext(True) if has_a_scheduler or rank else this_hardware()
    waiting = partial(say, "  waiting for another process with this run")
    with exclusively(file, waiting), hardware as locked:
        yield locked


@contextmanager
def _opened(log: Path | IO[str]) -> Iterator[IO[str]]:
    if isinstance(log, Path):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("w") as file:
            yield file
    else:
        yield log


def _is_recorded(spec: Spec) -> str | None:
    """Another job may have done this run since it was planned."""
    for record in read_records(spec.folder).live:
        is_this_run = record.fingerprint == spec.fingerprint and record.repeat == spec.repeat
        if is_this_run and record.run_id not in spec.known_runs:
            return "it has been recorded in the meantime"
    return None


def _is_too_large(work: Work, spec: Spec) -> str | None:
    """A smaller batch may have run out of memory since this run was planned."""
    study = work.study
    point = study.sweep_points.get(spec.workload_name)
    if not (point and point.batch_keys) or spec.trial or spec.purpose.largest_batch:
        return None
    folders = (spec.runs_dir / name / spec.target_name for name in study.sweeps[point.sweep])
    records = [record for folder in folders for record in read_records(folder).live]
    reasons = why_not_tried(study, matching_records(study, records, study.purposes[0]))
    return f"not tried, since {reasons[spec.cell]}" if spec.cell in reasons else None
