"""Snakemake's `onstart`, `onsuccess` and `onerror`: the last lines, and the exit code."""

import atexit
import logging
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from timetrial.cluster.kubectl import delete_jobs_of
from timetrial.common.errors import FULL_DISK, InputError
from timetrial.common.files import SUBMITTED
from timetrial.common.messages import say
from timetrial.common.processes import signal_all
from timetrial.pipeline.invocation import Invocation
from timetrial.pipeline.receipts import crashes_of
from timetrial.running import console, trials
from timetrial.running.publishing import publish
from timetrial.running.study import discard_downloads


def is_worth_showing(invocation: Invocation, record: logging.LogRecord) -> bool:
    """Filter Snakemake's log, by a message's level and origin and never by its words."""
    if record.levelno >= logging.WARNING:  # `on_error` says why, in the user's terms
        return not (invocation.interrupted or invocation.published.problem_file.exists())
    # Routine lines about scheduling would break up a run's progress line.
    is_routine = record.funcName in ("schedule", "update_checkpoint_dependencies") or (
        record.funcName == "log_info" and not getattr(record, "event", None)
    )
    return invocation.interrupted or not (is_routine and record.levelno == logging.INFO)


def on_start(invocation: Invocation) -> None:
    """Note stop signals, and tidy up at exit, since some of Snakemake's errors call no hook."""

    def note(handler: Any, number: int, frame: object) -> None:
        invocation.interrupted = True
        if number == signal.SIGTERM and not invocation.work.scheduler:
            # Snakemake would let its jobs finish, and a run can take days.
            signal_all(psutil.Process().children(), signal.SIGTERM)
        handler(number, frame)

    atexit.register(_delete_kubernetes_jobs, invocation)
    atexit.register(_explain_a_full_disk)
    atexit.register(discard_downloads, invocation.work)
    for number in (signal.SIGINT, signal.SIGTERM):
        # On a cluster, SIGTERM is as Ctrl-C. Snakemake would wait, be killed, and leave its jobs.
        handler = (
            signal.default_int_handler if invocation.work.scheduler else signal.getsignal(number)
        )
        if callable(handler):
            with suppress(ValueError):  # only the main thread can set a handler
                signal.signal(number, partial(note, handler))


def on_success(invocation: Invocation) -> None:
    """Show the result, and fail if a run crashed, now that the others are in the report."""
    published = invocation.published
    is_measured = invocation.scratch.measured_file.exists()  # by one job, which may have added runs
    work = invocation.scratch.work() if is_measured else invocation.work
    if not (crashes := crashes_of(work, invocation.scratch)):
        atexit.unregister(_explain_a_full_disk)
    if work.is_trial:
        trials.conclude(work, crashes)
    elif published.outcome_file.exists():
        is_new = published == invocation.scratch  # or else the plan has said what is stale
        summary = console.last_words(work) if is_new else console.summary_in(published.folder)
        if crashes:
            say(summary)
            sys.exit(console.crash_message(work, crashes))
        if summary:
            atexit.register(say, summary)  # after Snakemake's own last words


def on_error(invocation: Invocation) -> None:
    _delete_kubernetes_jobs(invocation)
    work = invocation.work
    scratch = invocation.scratch
    if invocation.interrupted:
        sys.exit(console.INTERRUPTED)
    if invocation.published.problem_file.exists():
        sys.exit(f"\nError: {invocation.published.problem_file.read_text(encoding='utf-8')}")
    were_submitted = work.scheduler and any(
        scratch.spec_file(run).exists() for run in invocation.runs
    )
    if were_submitted and crashes_of(work, scratch):
        if not work.is_trial:  # Snakemake builds no report once a job has failed for good
            try:
                publish(work)
            except InputError as error:  # as from the user's own notebook
                say(f"Error: {error}")
        on_success(invocation)  # which exits, since there are crashes
    say("No record is lost, and the same command goes on from here.")


def _explain_a_full_disk() -> None:
    if shutil.disk_usage(".").free < 2**20:  # Snakemake would blame the folder's permissions
        say(f"Error: {FULL_DISK}")


def _delete_kubernetes_jobs(invocation: Invocation) -> None:
    marker = invocation.scratch.folder / SUBMITTED
    if marker.exists():
        delete_jobs_of(invocation.scratch.folder.name)
        marker.unlink()
