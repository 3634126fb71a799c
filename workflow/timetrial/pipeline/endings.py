"""The last lines of a call, and its exit code."""

import atexit
import logging
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from timetrial.cluster.kubectl import delete_jobs_of
from timetrial.pipeline import check, console
from timetrial.pipeline.call import Call
from timetrial.pipeline.locks import release_studies
from timetrial.study.crash import Crash
from timetrial.study.errors import FULL_DISK
from timetrial.study.files import PROJECT, SUBMITTED

SCHEDULER_CHATTER = re.compile(r"Select jobs to execute\.\.\.|Execute \d+ jobs\.\.\.")
CTRL_C = "Terminating processes on user request"
JOB_FAILED = ("RuleException", "Shutting down", "Exiting because a job execution failed")


def is_news(call: Call, record: logging.LogRecord) -> bool:
    """A filter for Snakemake's log, whose chatter would break up a run's progress line."""
    message = str(record.msg)
    call.interrupted |= message.startswith(CTRL_C)  # Snakemake's hooks are not told of it
    is_explained = call.interrupted or call.published.problem_file.exists()
    if is_explained and message.startswith(JOB_FAILED):
        return False  # `after_failure` says why, in the user's terms
    return not SCHEDULER_CHATTER.fullmatch(message)


def after_success(call: Call) -> None:
    """Show the result, and fail if a run crashed, now that the rest is in the report."""
    if call.work.is_trial:
        check.conclude(call.work, _crashes(call))
        return
    outcome = call.published.outcome()
    if outcome is None or not (outcome.study.results / "report.html").exists():
        return  # the user asked for an earlier file
    if call.published == call.scratch:
        console.warnings(call.work, outcome.caveats)
    if crashes := _crashes(call):
        console.summary(outcome.study.results)
        sys.exit(_crash_message(call, crashes))
    atexit.register(console.summary, outcome.study.results)  # after Snakemake's own last words


def after_failure(call: Call) -> None:
    _delete_kubernetes_jobs(call)
    if call.interrupted:
        sys.exit("Interrupted. No record is lost, and the same command goes on from here.")
    if call.published.problem_file.exists():
        sys.exit(f"\nError: {call.published.problem_file.read_text(encoding='utf-8')}")
    crashes = _crashes(call)
    were_submitted = call.work.scheduler and any(map(Path.exists, call.spec_files))
    if not (were_submitted and crashes):
        console.say("No record is lost, and the same command goes on from here.")
        return
    if call.work.is_trial:
        check.conclude(call.work, crashes)  # which exits, since there are problems
    # A job that the scheduler ended for good blocks the report, so it is built by a second call.
    words = console.study_arguments(call.work.files, [*call.work.settings, "measure=none"])
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(PROJECT / "Snakefile")]
    release_studies()
    subprocess.run([*snakemake, "--nolock", "--cores=1", "--executor=local", *words], check=False)
    sys.exit(_crash_message(call, crashes))


def leave_no_jobs(call: Call) -> None:
    """However the call ends: on an error of its own, Snakemake calls neither function above."""
    atexit.register(_delete_kubernetes_jobs, call)
    atexit.register(_explain_a_full_disk)
    if call.work.scheduler:
        # Like Ctrl-C. Snakemake would wait for its jobs, be killed, and leave them and its lock.
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def _explain_a_full_disk() -> None:
    """Snakemake would blame the folder's permissions."""
    if shutil.disk_usage(".").free < 2**20:
        console.say(f"Error: {FULL_DISK}")


def _delete_kubernetes_jobs(call: Call) -> None:
    if (marker := call.scratch.folder / SUBMITTED).exists():
        delete_jobs_of(call.scratch.folder.name)
        marker.unlink()


def _crashes(call: Call) -> list[Crash]:
    crashes = []
    for spec, receipt in zip(call.work.runs, call.run_receipts, strict=True):
        if not receipt.exists():
            reason = "its job was refused or did not finish; the lines above say why"
            crashes.append(Crash(run=spec.label, reason=reason))
        elif text := receipt.read_bytes():
            crashes.append(Crash.model_validate_json(text))
    return crashes


def _crash_message(call: Call, crashes: list[Crash]) -> str:
    return (
        f"\nError: {len(crashes)} of {len(call.work.runs)} runs left no record. The same command "
        "tries them again.\n" + "\n".join(f"  {crash}" for crash in crashes)
    )
