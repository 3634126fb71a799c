"""The receipt that is the output of a `train` job: empty after a record, or else why it crashed.

Snakemake deletes a job's outputs when it starts and when it fails, so a record cannot be one.
"""

from timetrial.pipeline.scratch import Scratch
from timetrial.records.crash import Crash, read_crash
from timetrial.running.work import Work
from timetrial.study.spec import Spec


def run_names(work: Work) -> dict[str, Spec]:
    """Each run by the name that its receipt and its log have."""
    return {work.run_name(number): spec for number, spec in enumerate(work.runs, 1)}


def run_number(name: str) -> int:
    return int(name.rpartition("-run")[2])


def crashes_of(work: Work, scratch: Scratch) -> list[Crash]:
    crashes = []
    for name, spec in run_names(work).items():
        if not scratch.receipt(name).exists():
            reason = "its job was refused or did not finish; the lines above say why"
            crashes.append(Crash(run=spec.label, reason=reason))
        elif crash := read_crash(scratch.receipt(name)):
            crashes.append(crash)
    return crashes
